women <- MASS::Pima.te
add_data_set("MASS::Pima.te", women)
model <- rms::lrm(type ~ npreg + glu + bp + skin + bmi + ped + age, women, x = TRUE, y = TRUE)
scores <- rms::validate(model, B = 1000)[c("Dxy", "B", "Slope"), c("index.orig", "index.corrected")]
scores["Dxy", ] <- (1 + scores["Dxy", ]) / 2
add_reference("Apparent AUC, Brier score and calibration slope", unname(scores[, "index.orig"]))
add_reference("The same, corrected for optimism", unname(scores[, "index.corrected"]))
