"""A fit in a notebook."""

import numpy as np
import pandas as pd

import heldout

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(60, 12))).add_prefix("m")


def test_html_has_the_coefficients_escaped_and_no_identifier():
    data = DATA.assign(**{"<b>": ["<i>", "<script>"] * 30, "who": [f"p-{n}" for n in range(60)]})
    fit = heldout.fit("linear", data, outcome="m0", predictors=["m1", "<b>"], id="who")
    text = fit._repr_html_()
    assert f"<td>{np.polyfit(data['m1'], data['m0'], 1)[0]:.4g}</td>" in (
        heldout.fit("linear", data, outcome="m0", predictors="m1")._repr_html_()
    )
    assert "&lt;b&gt;[&lt;script&gt;]" in text
    assert "fitted to all 60 rows" in text
    assert not any(part in text for part in ("<b>", "<script>", "p-1"))


def test_many_outcomes_are_abbreviated():
    fit = heldout.fit("linear", DATA, outcome=list(DATA), predictors=[], n_jobs=1)
    for text in (repr(fit), fit._repr_html_()):
        assert "2 more outcomes" in text
        assert "m11" not in text
