library(survival)
control <- coxph.control(eps = 1e-11)

predict_risks <- function(model, rows, times = c(1000, 1826, 3000)) {
  c(t(1 - summary(survfit(model, rows), times = times)$surv))
}

# The Mayo model's coefficients, with the baseline survival of these rows. A transplant is censored.
patients <- transform(pbc[!is.na(pbc$protime), ], died = status == 2, stage = factor(stage))
model <- coxph(
  Surv(time, died) ~ log(bili) + log(albumin) + age + log(protime) + edema, patients,
  init = c(0.871, -2.53, 0.039, 2.38, 0.859), control = coxph.control(iter.max = 0)
)
patients$lp <- drop(model.matrix(model) %*% coef(model))
patients$centre <- sum(coef(model) * model$means)
patients$baseline_survival <- summary(survfit(model), times = 1826)$surv
add_data_set("survival::pbc", patients)
add_reference("Published Cox model: risks", predict_risks(model, patients, 1826))

model <- coxph(Surv(time, died) ~ offset(lp), patients, control = control)
# With only an offset, survfit gives one curve, at the mean offset.
baseline <- summary(survfit(model), times = c(1000, 1826, 3000))$surv
ratios <- exp(patients$lp - mean(patients$lp))
add_reference("Updated baseline hazard: risks", c(1 - outer(ratios, baseline, function(r, s) s^r)))

model <- coxph(Surv(time, died) ~ lp, patients, control = control)
add_reference("Updated baseline hazard and slope: risks", predict_risks(model, patients))

complete <- patients[complete.cases(patients[c("copper", "stage")]), ]
model <- coxph(Surv(time, died) ~ lp + copper + stage, complete, control = control)
add_reference("Extended Cox model: coefficients and errors", get_coefficients(model))
add_reference("Extended Cox model: risks", predict_risks(model, complete))

births <- transform(MASS::birthwt, race = factor(race, labels = c("white", "black", "other")))
add_data_set("MASS::birthwt", births)
births$lp <- with(births, 4 - 1.1 * log(lwt) + 0.8 * smoke + 0.9 * (race == "black"))
control <- glm.control(epsilon = 1e-12)
model <- glm(low ~ offset(lp), binomial, births, control = control)
add_reference("Updated intercept: risks", unname(fitted(model)))
model <- glm(low ~ lp + ht + ui, binomial, births, control = control)
add_reference("Extended logistic model: coefficients and errors", get_coefficients(model))

births$lp <- with(births, 2400 + 4 * lwt - 300 * smoke)
model <- lm(bwt ~ lp + race, births)
add_reference("Extended linear model: coefficients and errors", get_coefficients(model))
