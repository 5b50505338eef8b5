library(survival)
control <- glm.control(epsilon = 1e-13, maxit = 100)

policies <- MASS::Insurance
add_data_set("MASS::Insurance", policies)
model <- glm(Claims ~ District + Age + offset(log(Holders)), poisson, policies, control = control)
add_reference("Poisson coefficients and means with an offset", unname(c(coef(model), 1, fitted(model))))

women <- MASS::Pima.te
add_data_set("MASS::Pima.te", women)
model <- glm(type ~ bmi + age + bp + skin + offset(glu / 25), binomial, women, control = control)
add_reference("Logistic coefficients and errors with an offset", get_coefficients(model))
selected <- MASS::stepAIC(model, trace = 0)
add_reference("Backward selection with an offset", unname(fitted(selected)))
model <- lm(bp ~ age + npreg + offset(bmi), women)
add_reference("Linear limits with an offset", c(predict(model, interval = "confidence")[, -1]))

control <- coxph.control(eps = 1e-11)
patients <- na.omit(lung[c("time", "status", "age", "sex", "ph.ecog", "wt.loss", "ph.karno", "inst")])
add_data_set("survival::lung", patients)
formula <- Surv(time, status) ~ age + ph.ecog + wt.loss + strata(sex) + offset(ph.karno / 100)
model <- coxph(formula, patients, control = control)
add_reference("Cox coefficients and errors with strata and an offset", get_coefficients(model))
curves <- summary(survfit(model, patients, conf.type = "log-log"), times = 365)
add_reference("Cox risks and limits with strata and an offset", 1 - c(curves$surv, curves$upper, curves$lower))
add_reference("Proportional hazards with strata and an offset", unname(cox.zph(model)$table[, "chisq"]))
add_reference("Backward selection with strata and an offset", unname(coef(
  MASS::stepAIC(model, list(lower = ~ strata(sex)), trace = 0)
)))
clustered <- coxph(formula, patients, cluster = inst, control = control)
cluster_count <- length(unique(patients$inst))
covariance <- vcov(clustered) * cluster_count / (cluster_count - 1)
add_reference("Cox errors with strata and clusters", get_coefficients(clustered, covariance))
