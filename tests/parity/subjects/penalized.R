fit_glmnet <- function(formula, data, y, lambda, ...) {
  x <- model.matrix(formula, data)[, -1]
  coef(glmnet::glmnet(x, y, alpha = 0.5, lambda = lambda, thresh = 1e-20, maxit = 1e7, ...))
}

births <- transform(MASS::birthwt, race = factor(race, labels = c("white", "black", "other")))
add_data_set("MASS::birthwt", births)
formula <- ~ age + lwt + race + smoke + ht + ftv
add_reference(
  "Logistic elastic net",
  as.vector(fit_glmnet(formula, births, births$low, 0.03, family = "binomial"))
)
outcome_sd <- sqrt(mean((births$bwt - mean(births$bwt))^2))
add_reference("Linear elastic net", as.vector(fit_glmnet(formula, births, births$bwt, 0.05 * outcome_sd)))

add_data_set("datasets::iris", iris)
classes <- fit_glmnet(~ . - Species, iris, iris$Species, 0.02, family = "multinomial")
add_reference("Multinomial elastic net", unname(lapply(classes[-1], function(x) as.vector(x - classes[[1]]))))

patients <- na.omit(survival::lung[c("time", "status", "age", "sex", "ph.ecog", "wt.loss")])
patients$untied_time <- rank(patients$time, ties.method = "first")
add_data_set("survival::lung", patients)
fit_cox <- function(time) {
  y <- survival::Surv(time, patients$status)
  as.vector(fit_glmnet(~ age + sex + ph.ecog + wt.loss, patients, y, 0.03, family = "cox"))
}
add_reference("Cox elastic net", fit_cox(patients$untied_time))
add_reference("Cox elastic net with tied times", fit_cox(patients$time))
