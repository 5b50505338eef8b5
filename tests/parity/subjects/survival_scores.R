library(survival)
library(prodlim)

score_risks <- function(data, horizon, formula = Hist(time, status) ~ 1, ...) {
  scores <- riskRegression::Score(
    list(model = data$risk), formula, data,
    times = horizon, summary = "ipa", se.fit = FALSE, ...
  )
  brier <- scores$Brier$score[2, ]
  c(auc = scores$AUC$score$AUC, brier = brier$Brier, ipa = brier$IPA)
}

# Days, with tied times and tied risks.
patients <- transform(na.omit(lung[c("time", "status", "sex", "ph.ecog")]), status = status - 1)
model <- coxph(Surv(time, status) ~ sex + ph.ecog, patients, x = TRUE)
patients$risk <- c(riskRegression::predictRisk(model, patients, times = 365))
add_data_set("survival::lung", patients)
add_reference("AUC, Brier score and IPA at a horizon", score_risks(patients, 365))
get_concordance <- function(...) {
  concordance(Surv(time, status) ~ risk, patients, reverse = TRUE, ymax = 365, ...)$concordance
}
add_reference("Harrell's C", get_concordance())
add_reference("Uno's C", get_concordance(timewt = "n/G2"))
risk <- 1 - summary(survfit(Surv(time, status) ~ 1, patients), times = 365)$surv
add_reference("Kaplan-Meier risk and O:E", c(risk, risk / mean(patients$risk)))
slope <- coxph(Surv(pmin(time, 365), status * (time <= 365)) ~ log(-log(1 - risk)), patients)
add_reference("Cox calibration slope", unname(coef(slope)))

# Months, so that events, competing events and censorings are often tied.
patients <- with(mgus2, na.omit(data.frame(
  time = ifelse(pstat == 1, ptime, futime), status = ifelse(pstat == 1, 1, 2 * death),
  age, sex, mspike
)))
model <- riskRegression::CSC(Hist(time, status) ~ age + sex + mspike, patients)
patients$risk <- c(riskRegression::predictRisk(model, patients, times = 120, cause = 1))
add_data_set("survival::mgus2", patients)
add_reference("AUC, Brier score and IPA with competing events", score_risks(patients, 120.5, cause = 1))
extended <- transform(patients, time = time + 0.5 * (time == 120 & status == 0))
add_reference("The same, with rows censored at the horizon", score_risks(extended, 120, cause = 1))
curve <- summary(survfit(Surv(time, factor(status)) ~ 1, patients), times = 120)
add_reference("Aalen-Johansen risk", curve$pstate[, 2])

# Transplantation competes with death.
patients <- with(pbc, data.frame(time, status = c(0, 2, 1)[status + 1], age, bili, albumin))
model <- riskRegression::CSC(Hist(time, status) ~ age + log(bili) + albumin, patients)
patients$risk <- c(riskRegression::predictRisk(model, patients, times = 1826, cause = 1))
add_data_set("survival::pbc", patients)
index <- pec::cindex(
  list(model = matrix(patients$risk)), Hist(time, status) ~ 1,
  transform(patients, time = time + 0.5 * (status == 0)),
  eval.times = 1826, cause = 1, cens.model = "marginal"
)
add_reference("Uno's C with competing events", index$AppCindex$model)

patients$status[patients$time > 1826] <- 2 # so that no later censoring enters the model
patients$risk_score <- qnorm(rank(patients$risk) / (nrow(patients) + 1))
formula <- Hist(time, status) ~ age + bili + albumin + risk_score
scores <- score_risks(patients, 1826, formula, cause = 1, cens.model = "cox")
model <- coxph(Surv(time, status == 0) ~ age + bili + albumin + risk_score, patients)
hazards <- predict(model, transform(patients, time = time - 0.5), type = "expected")
mean_weight <- mean((patients$status > 0) * exp(hazards))
add_reference("AUC and Brier score with a Cox censoring model", scores[1:2] / c(1, mean_weight))
