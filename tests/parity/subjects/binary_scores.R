women <- MASS::Pima.te
y <- as.integer(women$type == "Yes")
predict_risk <- function(formula) predict(glm(formula, binomial, MASS::Pima.tr), women, "response")
women$risk <- predict_risk(type ~ npreg + glu + bmi + ped + age)
women$tied_risk <- predict_risk(type ~ npreg)
add_data_set("MASS::Pima.te", women)

scores <- rms::val.prob(women$risk, y, pl = FALSE)
add_reference(
  "Brier score, calibration intercept and slope",
  unname(scores[c("Brier", "Intercept", "Slope")])
)
logit <- qlogis(women$risk)
control <- glm.control(epsilon = 1e-12)
add_reference("Calibration in the large", unname(coef(glm(y ~ offset(logit), binomial, control = control))))
smooth <- glm(y ~ Hmisc::rcspline.eval(logit, nk = 4, inclx = TRUE), binomial, control = control)
distances <- abs(fitted(smooth) - women$risk)
add_reference("ICI, E50 and E90", unname(c(mean(distances), quantile(distances, c(0.5, 0.9)))))

curves <- lapply(women[c("risk", "tied_risk")], pROC::roc, response = y, direction = "<")
add_reference("AUC and DeLong's error, with and without ties", unname(c(
  sapply(curves, pROC::auc), sqrt(sapply(curves, pROC::var))
)))
add_reference("DeLong's test", log(pROC::roc.test(curves[[1]], curves[[2]])$p.value))
add_reference("Partial AUC", c(pROC::auc(curves[[1]], partial.auc = c(1, 0.9), partial.auc.correct = TRUE)))
rates <- pROC::coords(curves[[1]], 0.3, ret = c("sensitivity", "specificity", "ppv", "npv"))
add_reference("Sensitivity, specificity and predictive values", rates)
