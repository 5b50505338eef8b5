library(survival)
library(prodlim)

standardize <- function(model, data, ...) {
  effects <- riskRegression::ate(model, data = data, treatment = "exposure", se = FALSE, verbose = FALSE, ...)
  risks <- effects$meanRisk$estimate
  c(risks, effects$diffRisk$estimate, effects$ratioRisk$estimate)
}

births <- transform(MASS::birthwt, race = factor(race), exposure = factor(smoke))
add_data_set("MASS::birthwt", births)
model <- glm(low ~ exposure + age + lwt + race, binomial, births)
add_reference("Standardized risks, their difference and ratio", standardize(model, births))

women <- transform(gbsg, exposure = factor(hormon))
add_data_set("survival::gbsg", women)
model <- coxph(Surv(rfstime, status) ~ exposure + age + nodes + pgr, women, x = TRUE)
add_reference("The same at a horizon", standardize(model, women, times = 1826))

people <- transform(flchain[c("death", "age", "kappa", "sex")], exposure = factor(1 * (sex == "M")))
add_data_set("survival::flchain", people)
effects <- riskRegression::ate(
  glm(death ~ exposure + age + kappa, binomial, people),
  treatment = glm(exposure ~ age + kappa, binomial, people),
  data = people, estimator = "AIPTW", verbose = FALSE
)
add_reference("AIPW risks and their errors", unname(effects$meanRisk[, c("estimate", "se")]))

men <- load_data_set("MatchIt::lalonde")
add_data_set("MatchIt::lalonde", men)
model <- glm(treat ~ age + educ + race + married + nodegree + re74 + re75, binomial, men)
odds <- ifelse(men$treat == 1, 1, exp(predict(model)))
regression <- lm(re78 ~ treat, men, weights = odds)
add_reference("IPW effect in the treated", unname(coef(regression)["treat"]))

# The regression's scores, plus their derivative in the propensity coefficients times its influence.
scores <- sandwich::estfun(regression)
derivatives <- crossprod(model.matrix(model) * (1 - men$treat), scores)
scores <- scores + sandwich::estfun(model) %*% vcov(model) %*% derivatives
influence <- scores %*% summary(regression)$cov.unscaled
add_reference("Its error, allowing for the propensity fit", sd(influence[, "treat"]) * sqrt(nrow(men)))
