"""The ops that the PyTorch back end lacks, and why."""

from fuzzgrad.backends.tables import by_reason

UNSUPPORTED = by_reason(
    {
        "torch has no such function": """
            real_if_close cbrt ptp average rollaxis append convolve correlate polyval sqrtm solve_sylvester erfcinv
            dawsn owens_t wofz fresnel gamma gammasgn rgamma factorial beta betaln poch betainc comb jn yn iv ive
            expi exp1 spence expn sici hyp1f1 hyp2f1 sph_harm_y rel_entr boxcox boxcox1p interp unwrap quick_gelu
            sparse_sigmoid sparse_plus log1mexp squareplus logmeanexp standardize cross_entropy_with_logits
            focal_loss softmax_focal_loss exclusive_cumsum""",
        "torch's function of this name is kl_div_loss": "kl_div",
        "torch does not differentiate it": "linspace heaviside j0 j1 y0 y1",
    }
)
