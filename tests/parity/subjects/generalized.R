suppressMessages(library(mgcv))
control <- glm.control(epsilon = 1e-14, maxit = 500)

cars <- MASS::Cars93[c("Price", "Horsepower", "Weight", "Origin", "Manufacturer")]
add_data_set("MASS::Cars93", cars)
formula <- Price ~ Horsepower + Weight + Origin
model <- glm(formula, Gamma("log"), cars, control = control)
add_reference("Gamma coefficients and errors", get_coefficients(model))
shape <- MASS::gamma.shape(model, it.lim = 100, eps.max = 1e-12)$alpha
add_reference("Gamma predicted quantiles", unname(qgamma(0.9, shape, shape / fitted(model))))
add_reference("Gamma errors with clusters", get_coefficients(model, sandwich::vcovCL(model, cars$Manufacturer, type = "HC0")))
add_reference("Gamma with inverse and identity links", unname(unlist(lapply(c("inverse", "identity"), function(link) {
  coef(summary(glm(formula, Gamma(link), cars, control = control)))[, c(1, 2, 4)]
}))))

add_data_set("MASS::quine", MASS::quine)
model <- MASS::glm.nb(Days ~ Eth + Sex + Age + Lrn, MASS::quine, control = glm.control(1e-12, 500))
add_reference("Negative binomial coefficients, errors and size", c(get_coefficients(model), size = model$theta))
family <- Tweedie(1.4, link = "log")
model <- gam(Days ~ Eth + Sex + Age + Lrn, family, MASS::quine, control = list(epsilon = 1e-14))
add_reference("Tweedie coefficients", unname(coef(model)))
model <- gam(Days ~ Eth + Sex + Age + Lrn, tw(), MASS::quine, method = "ML")
add_reference("Tweedie power and log density", c(model$family$getTheta(TRUE), -model$gcv.ubre[[1]]))

births <- transform(MASS::birthwt, weight = 1 + smoke + age / 20)
add_data_set("MASS::birthwt", births)
add_reference("Binomial with other links", unname(unlist(lapply(c("probit", "cloglog", "log", "identity"), function(link) {
  start <- c(make.link(link)$linkfun(0.3), 0, 0, 0)
  model <- glm(low ~ smoke + ui + ht, binomial(link), births, start = start, control = control)
  coef(summary(model))[, 1:2]
}))))
design <- survey::svydesign(~1, weights = ~weight, data = births)
model <- survey::svyglm(low ~ smoke + lwt + offset(age / 50), design, family = quasibinomial("probit"), control = control)
add_reference("Probit with weights and an offset", get_coefficients(model))
