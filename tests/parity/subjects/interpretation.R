suppressMessages(library(rms))
library(survival)
z <- qnorm(0.975)

births <- transform(MASS::birthwt, race = factor(race, labels = c("white", "black", "other")))
add_data_set("MASS::birthwt", births)
distribution <- datadist(births)
distribution$limits["Adjust to", "race"] <- "white"
options(datadist = "distribution")

model <- glm(low ~ age + lwt + race + smoke, binomial, births, epsilon = 1e-12)
# glm's covariance is that of the iteration before the last.
log_odds <- predict(update(model, start = coef(model)), se.fit = TRUE)
add_reference("Limits of logistic risks", with(log_odds, unname(plogis(c(fit - z * se.fit, fit + z * se.fit)))))
limits <- predict(lm(bwt ~ age + lwt + race + smoke, births), interval = "confidence", level = 0.9)
add_reference("Limits of linear means", c(limits[, c("lwr", "upr")]))

model <- lrm(low ~ age + rcs(lwt, 3) + race + smoke, births, eps = 1e-10)
curve <- Predict(model, lwt = seq(90, 200, 10), age = 25, race = "black", smoke = 1, fun = plogis)
add_reference("A spline's curve with limits", c(curve$yhat, curve$lower, curve$upper))

summarize_ratios <- function(model, ...) {
  table <- summary(model, ...)
  c(table[table[, "Type"] == 2, c("Effect", "Lower 0.95", "Upper 0.95")])
}
# rms lists the factors last.
model <- lrm(low ~ age + rcs(lwt, 3) + smoke + race, births, eps = 1e-10)
add_reference("Odds ratios between quartiles", summarize_ratios(model))

risks <- c(0.1, 0.3, 0.5, 0.7)
scales <- nomogram(
  model,
  age = c(14, seq(15, 45, 5)), lwt = sort(c(seq(80, 240, 20), 125, 130, 135, 250)),
  fun = plogis, fun.at = risks, funlabel = "risk", lp = FALSE
)
points <- lapply(scales[c("age", "lwt", "smoke", "race")], `[[`, "points")
add_reference("Nomogram points", unname(unlist(points)))
add_reference("Nomogram totals at given risks", unname(scales$risk$x))

model <- glm(low ~ age + lwt + ftv + smoke * race, binomial, births, epsilon = 1e-12)
means <- sapply(sort(unique(births$ftv)), function(value) {
  design <- model.matrix(formula(model), transform(births, ftv = value))
  p <- c(plogis(design %*% coef(model)))
  gradient <- colMeans(design * p * (1 - p)) / (mean(p) * (1 - mean(p)))
  plogis(qlogis(mean(p)) + c(0, -z, z) * c(sqrt(gradient %*% vcov(model) %*% gradient)))
})
add_reference("Partial effects with limits", c(t(means)))

patients <- na.omit(transform(lung, sex = factor(sex, labels = c("male", "female")))[
  c("time", "status", "age", "sex", "wt.loss")
])
add_data_set("survival::lung", patients)
distribution <- datadist(patients)
model <- cph(Surv(time, status) ~ age + wt.loss + sex, patients, eps = 1e-10)
add_reference("Hazard ratios between quartiles", summarize_ratios(model))
model <- coxph(Surv(time, status) ~ age + wt.loss + sex, patients, eps = 1e-11)
curves <- summary(survfit(model, patients, conf.type = "log-log"), times = c(180, 365))
add_reference("Limits of Cox risks", 1 - c(t(curves$upper), t(curves$lower)))

patients <- transform(
  mgus2,
  time = ifelse(pstat == 1, ptime, futime), status = ifelse(pstat == 1, 1, 2 * death)
)
patients <- na.omit(patients[c("id", "time", "status", "age", "sex", "mspike")])
add_data_set("survival::mgus2", patients)
Hist <- prodlim::Hist
model <- riskRegression::CSC(Hist(time, status) ~ age + sex + mspike, patients)
risks <- predict(model, patients[1:50, ], times = 120, cause = 1, se = TRUE)
add_reference("Limits of cause-specific Cox risks", with(risks, {
  margin <- z * absRisk.se / ((absRisk - 1) * log1p(-absRisk))
  1 - c((1 - absRisk)^exp(-margin), (1 - absRisk)^exp(margin))
}))
