control <- list(reltol = 1e-16, maxit = 2000)

patients <- survival::pbc
add_data_set("survival::pbc", patients)
model <- MASS::polr(factor(stage) ~ I(age / 10) + log(bili) * sex, patients, Hess = TRUE, control = control)
add_reference("Proportional-odds coefficients and errors", unname(c(coef(summary(model))[, 1:2])))
add_reference("Proportional-odds predictions", c(t(fitted(model))))

households <- MASS::housing[rep(seq_len(nrow(MASS::housing)), MASS::housing$Freq), 1:4]
add_data_set("MASS::housing", households)
model <- MASS::polr(Sat ~ Infl + Type + Cont, MASS::housing, Freq, Hess = TRUE, control = control)
add_reference("Proportional odds of labelled classes", unname(c(coef(summary(model))[, 1:2])))

data(api, package = "survey")
schools <- transform(apiclus1[c("dnum", "meals", "ell")], weight = 1 + apiclus1$enroll / 500)
schools$grade <- findInterval(apiclus1$api00, c(550, 650, 750))
add_data_set("survey::apiclus1", schools)
design <- survey::svydesign(~dnum, weights = ~weight, data = schools)
model <- survey::svyolr(factor(grade) ~ I(meals / 100) + I(ell / 100), design, control = control)
add_reference("Proportional odds with weights and clusters", unname(c(coef(model), sqrt(diag(vcov(model))))))
