library(survival)
control <- coxph.control(eps = 1e-11)

patients <- transform(lung, sex = factor(sex, labels = c("male", "female")))
add_data_set("survival::lung", patients)
model <- coxph(Surv(time, status) ~ age + sex + ph.ecog + wt.loss, patients, control = control)
add_reference("Cox coefficients and errors", get_coefficients(model))
curves <- summary(survfit(model, na.omit(patients)), times = c(180, 365))
add_reference("Cox predicted risks", c(t(1 - curves$surv)))

add_data_set("survival::retinopathy", retinopathy)
model <- coxph(Surv(futime, status) ~ trt + type + risk, retinopathy, cluster = id, control = control)
cluster_count <- length(unique(retinopathy$id))
covariance <- vcov(model) * cluster_count / (cluster_count - 1)
add_reference("Cox errors with clusters", get_coefficients(model, covariance))

patients <- transform(
  mgus2,
  time = ifelse(pstat == 1, ptime, futime), status = ifelse(pstat == 1, 1, 2 * death)
)
add_data_set("survival::mgus2", patients)
complete <- patients[complete.cases(patients[c("hgb", "mspike")]), ]
Hist <- prodlim::Hist
model <- riskRegression::CSC(Hist(time, status) ~ age + sex + hgb + mspike, complete)
add_reference("Cause-specific Cox coefficients and errors", list(
  event = get_coefficients(model$models[[1]]), competing = get_coefficients(model$models[[2]])
))
risks <- riskRegression::predictRisk(model, complete, times = 120, cause = 1)
add_reference("Cause-specific Cox predicted risks", c(risks))
