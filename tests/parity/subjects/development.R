library(survival)
suppressMessages(library(rms))
control <- coxph.control(eps = 1e-11)

# The statistics of rms::anova for each predictor, in the order of `term_tests`.
get_wald_statistics <- function(model, rows) {
  table <- unclass(anova(model))[rows, , drop = FALSE]
  statistics <- if ("F" %in% colnames(table)) table[, "F"] * table[, "d.f."] else table[, 1]
  unname(c(statistics, table[, "d.f."], table[, "P"]))
}

# The coefficients that MASS::stepAIC keeps, without the intercept's parentheses.
select_backward <- function(model) {
  estimates <- coef(MASS::stepAIC(model, direction = "backward", trace = 0))
  setNames(estimates, sub("(Intercept)", "Intercept", names(estimates), fixed = TRUE))
}

women <- MASS::Pima.te
add_data_set("MASS::Pima.te", women)
model <- glm(type ~ npreg + glu * bmi + bp + skin * age + ped, binomial, women, epsilon = 1e-12)
add_reference("Backward selection, logistic", select_backward(model))
model <- lm(bp ~ npreg + glu + skin + bmi * age + ped, women)
add_reference("Backward selection, linear", select_backward(model))
model <- lrm(type ~ npreg + glu + bp + skin + bmi + ped + age, women, x = TRUE, y = TRUE)
add_reference("Shrinkage factor, logistic", validate(model, B = 1000)["Slope", "index.corrected"])
model <- lrm(type ~ rcs(age, 4) * ped + rcs(log(glu), 3) + bmi, women, eps = 1e-10)
add_reference("Wald tests, logistic", get_wald_statistics(model, c(1, 3, 2, 4, 5, 6, 7, 8)))
model <- ols(bp ~ rcs(age, 4) + bmi, women)
add_reference("Wald tests, linear", get_wald_statistics(model, 1:3))

columns <- c("time", "status", "age", "sex", "bili", "albumin", "protime", "edema", "platelet")
patients <- transform(na.omit(pbc[columns]), died = as.numeric(status == 2))
patients$edema <- factor(patients$edema, labels = c("none", "treated", "resistant"))
add_data_set("survival::pbc", patients)
formula <- Surv(time, died) ~ age + sex + log(bili) + albumin + protime + edema + platelet
model <- coxph(formula, patients, control = control)
add_reference("Backward selection, Cox", unname(select_backward(model)))
add_reference("Tests of proportional hazards", c(cox.zph(model)$table))
slope <- validate(cph(formula, patients, x = TRUE, y = TRUE), B = 1000)["Slope", "index.corrected"]
add_reference("Shrinkage factor and corrected slope, Cox", c(slope, slope))
model <- cph(Surv(time, died) ~ rcs(age, 4) + rcs(bili, 4) + edema, patients, eps = 1e-10)
add_reference("Wald tests, Cox", get_wald_statistics(model, 1:5))
