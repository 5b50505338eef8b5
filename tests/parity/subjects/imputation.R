suppressMessages({library(mice); library(survival)})
patients <- with(pbc, data.frame(time, died = 1 * (status == 2), age, log_bili = log(bili), albumin,
                                 log_copper = log(copper), log_chol = log(chol), hepato, stage = factor(stage)))
add_data_set("survival::pbc, incomplete", patients)
patients$hazard <- nelsonaalen(patients, time, died)
patients$hepato <- factor(patients$hepato)
inputs <- make.predictorMatrix(patients)
inputs[, "time"] <- 0
imputed <- mice(patients, m = 200, predictorMatrix = inputs, printFlag = FALSE, seed = 1)
terms <- Surv(time, died) ~ age + log_bili + albumin + log_copper + log_chol + hepato + stage
pooled <- summary(pool(lapply(complete(imputed, "all"), function(table) coxph(terms, table))))
add_reference("Hazard ratios after multiple imputation", exp(pooled$estimate))
add_reference("Their pooled standard errors", pooled$std.error)

long <- complete(imputed, "long", include = TRUE)
long <- long[long$.imp <= 10, c(".imp", ".id", "died", "log_bili", "log_copper")]
long$risk <- plogis(-4.5 + 0.9 * long$log_bili + 0.8 * long$log_copper)
add_data_set("survival::pbc, from mice", long)
curves <- lapply(split(long, long$.imp)[-1], function(table) pROC::roc(died ~ risk, table, quiet = TRUE))
areas <- sapply(curves, function(curve) as.numeric(curve$auc))
add_reference("AUC and DeLong's error, pooled over mice's imputations",
              c(plogis(mean(qlogis(areas))), sqrt(pool.scalar(areas, sapply(curves, pROC::var))$t)))
