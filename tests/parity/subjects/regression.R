control <- glm.control(epsilon = 1e-12)

births <- transform(MASS::birthwt, race = factor(race, labels = c("white", "black", "other")))
add_data_set("MASS::birthwt", births)
model <- glm(low ~ age + log(lwt) + race * smoke + ht, binomial, births, control = control)
add_reference("Logistic coefficients and errors", get_coefficients(model))
add_reference("Logistic predictions", unname(fitted(model)))
model <- glm(low ~ age + I(age^2) + I(lwt > 120), binomial, births, control = control)
add_reference("Powers and conditions in a formula", unname(coef(model)))

add_data_set("datasets::airquality", airquality)
model <- lm(Ozone ~ Solar.R + Wind * Temp, airquality)
limits <- confint(model)
add_reference("Linear coefficients, errors, limits and p-values", c(
  get_coefficients(model),
  list(lower = limits[, 1], upper = limits[, 2], p_value = coef(summary(model))[, 4])
))
limits <- predict(model, na.omit(airquality), interval = "prediction")
add_reference("Linear prediction intervals", c(limits[, c("lwr", "upr")]))

patients <- survival::pbc
add_data_set("survival::pbc", patients)
model <- nnet::multinom(
  factor(stage) ~ age + log(bili) + sex, patients, Hess = TRUE, reltol = 1e-16, maxit = 1000
)
add_reference("Multinomial coefficients and errors", unname(c(t(coef(model)), sqrt(diag(vcov(model))))))
add_reference("Multinomial predictions", c(t(fitted(model))))

add_data_set("MASS::Insurance", MASS::Insurance)
model <- glm(Claims ~ District + Group + Age + log(Holders), poisson, MASS::Insurance, control = control)
add_reference("Poisson coefficients", list(estimate = coef(model)))
add_reference("Poisson predicted means", unname(fitted(model)))

add_data_set("MASS::quine", MASS::quine)
model <- glm(Days ~ Eth + Sex + Age + Lrn, quasipoisson, MASS::quine, control = control)
root <- chol(vcov(model))
ratios <- eigen(solve(t(root), sandwich::vcovHC(model, "HC3")) %*% solve(root), symmetric = TRUE)
covariance <- crossprod(sqrt(pmax(ratios$values, 1)) * t(ratios$vectors) %*% root)
add_reference("Poisson errors under overdispersion", get_coefficients(model, covariance))

people <- survival::flchain[c("death", "age", "sex", "kappa", "creatinine")]
add_data_set("survival::flchain", people)
complete <- na.omit(people)
rcs <- function(x, knot_count) Hmisc::rcspline.eval(x, nk = knot_count, inclx = TRUE)
model <- glm(death ~ rcs(age, 5) + rcs(creatinine, 4), binomial, complete, control = control)
add_reference("Restricted cubic splines of tied values", unname(coef(model)))
model <- lm(bwt ~ rcs(lwt, 4), births[1:80, ])
add_reference("Restricted cubic splines in under 100 rows", unname(coef(model)))
