suppressMessages(library(lme4))
get_estimates <- function(model) {
  list(estimate = fixef(model), se = setNames(sqrt(diag(as.matrix(vcov(model)))), names(fixef(model))))
}

pupils <- transform(MASS::nlschools, class = as.character(class))
add_data_set("MASS::nlschools", pupils)
control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
model <- lmer(lang ~ IQ + GS + COMB + offset(SES / 5) + (1 | class), pupils, control = control)
add_reference("Linear mixed coefficients and errors", get_estimates(model))
add_reference("Linear mixed variances and predictions", unname(c(as.data.frame(VarCorr(model))$sdcor, fitted(model))))
effects <- as.data.frame(ranef(model))
variances <- effects$condsd[match(pupils$class, effects$grp)]^2
add_reference("Linear mixed spread in a known group", sqrt(sigma(model)^2 + variances))

children <- transform(MASS::bacteria, ID = as.character(ID))
add_data_set("MASS::bacteria", children)
control <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-10), tolPwrss = 1e-12)
model <- glmer(y ~ trt + week + (1 | ID), children, binomial, control, nAGQ = 25)
add_reference("Logistic mixed coefficients and errors", get_estimates(model))
sd <- as.data.frame(VarCorr(model))$sdcor
add_reference("Logistic mixed variance and risks", unname(c(sd, fitted(model))))
add_reference("Logistic mixed risks in a new group", unname(sapply(predict(model, re.form = NA), function(lp) {
  integrate(function(z) plogis(lp + sd * z) * dnorm(z), -Inf, Inf, rel.tol = 1e-10)$value
})))
