library(survey)
control <- glm.control(epsilon = 1e-12)

schools <- load_data_set("survey::apistrat")[c("api00", "ell", "meals", "yr.rnd", "stype", "pw")]
add_data_set("survey::apistrat", schools)
formula <- api00 ~ ell + meals + yr.rnd
design <- svydesign(~1, strata = ~stype, weights = ~pw, data = schools)
add_reference("Linear coefficients with strata and weights", get_coefficients(svyglm(formula, design)))
design <- svydesign(~1, strata = ~stype, weights = ~1, data = schools)
add_reference("Linear coefficients with strata alone", get_coefficients(svyglm(formula, design)))

schools <- load_data_set("survey::apiclus2")[c("api00", "ell", "enroll", "dnum", "pw")]
add_data_set("survey::apiclus2", schools)
design <- svydesign(~dnum, weights = ~pw, data = na.omit(schools))
model <- svyglm(api00 ~ ell + enroll, design)
add_reference("Linear coefficients with clusters", get_coefficients(model))

people <- load_data_set("survey::nhanes")
design <- svydesign(~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE, data = people)
model <- svyglm(HI_CHOL ~ agecat + RIAGENDR, design, family = quasibinomial, control = control)
add_reference("Logistic coefficients with clusters in strata", get_coefficients(model))
people$risk <- c(predict(model, people, type = "response", se.fit = FALSE))
add_data_set("survey::nhanes", people)
design <- update(design, squared_error = (HI_CHOL - people$risk)^2)
means <- svymean(~ HI_CHOL + squared_error, design, na.rm = TRUE)
add_reference("Survey means: event rate and Brier score", unname(coef(means)))
add_reference("Bootstrap errors of those means", unname(SE(means)))
by_sex <- svyby(~HI_CHOL, ~RIAGENDR, design, svymean, na.rm = TRUE)
add_reference("Bootstrap errors in subgroups", unname(SE(by_sex)))

children <- survival::nwtco
children$risk <- fitted(glm(rel ~ factor(stage) + histol, binomial, children))
children$case <- children$rel
children$is_sampled <- children$in.subcohort | children$rel == 1
children$weight <- 1 / ave(children$is_sampled, children$case)
add_data_set("survival::nwtco", children[children$is_sampled, ])
design <- twophase(
  list(~1, ~1), strata = list(NULL, ~case), subset = ~is_sampled, data = children, method = "approx"
)
means <- svymean(~ rel + I((rel - risk)^2), design)
add_reference("Bootstrap errors in a case-cohort sample", unname(SE(means)))
