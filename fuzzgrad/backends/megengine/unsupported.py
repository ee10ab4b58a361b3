"""The ops that the MegEngine back end lacks, and why."""

from fuzzgrad.backends.tables import by_reason

UNSUPPORTED = by_reason(
    {
        "MegEngine's takes only complex tensors": "real imag",
        "MegEngine's takes Python numbers, and no tensor to differentiate": "full linspace",
        "MegEngine's `mod` takes the sign of the dividend, which is `fmod`": "remainder",
        "MegEngine's tensors have no views": "write_view write_overlap",
        "MegEngine's packs its weights in a form of its own, which is not translated": "multi_head_attention",
        "MegEngine's takes no key": "keyed_dropout",
        "MegEngine has no such array function": """
            conjugate real_if_close nan_to_num reciprocal rsqrt cbrt fabs exp2 log2 log10 sinc deg2rad rad2deg
            radians degrees angle trunc frac fmax fmin logaddexp2 hypot copysign float_power ldexp lerp ptp median
            quantile nansum nanmean average cumprod cummax cummin logcumsumexp diff gradient trapezoid sum_to_size
            atleast_1d atleast_2d atleast_3d moveaxis rollaxis flip flipud fliplr rot90 hstack vstack dstack
            column_stack append vsplit hsplit dsplit tril triu diagflat diagonal trace sliding_window_view
            scatter_add scatter_reduce index_add inner vdot outer kron tensordot einsum cross convolve correlate
            polyval vander cov diag_embed heaviside interp unwrap fftshift ifftshift fft rfft irfft exclusive_cumsum
            ifft fftn ifftn polar segment_reduce sparse_matmul slice_scatter select_scatter diagonal_scatter
            masked_scatter as_strided_scatter""",
        "MegEngine has no such matrix function": """
            det pinv expm sqrtm slogdet matrix_power solve solve_triangular cho_solve lstsq solve_sylvester cond
            cholesky eigvalsh eigh eigvals eig qr lu""",
        "MegEngine has no such special function": """
            erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri dawsn owens_t wofz fresnel gamma gammaln gammasgn
            loggamma rgamma digamma factorial beta betaln poch gammainc gammaincc betainc zeta polygamma
            multigammaln comb i0 i0e i1 i1e j0 j1 y0 y1 jn yn iv ive expi exp1 spence expn sici hyp1f1 hyp2f1
            sph_harm_y entr xlogy xlog1py rel_entr kl_div boxcox boxcox1p logit""",
        "MegEngine has no such activation, layer or loss": """
            selu quick_gelu mish softsign tanhshrink sparse_sigmoid sparse_plus log1mexp elu celu squareplus rrelu
            hardshrink softshrink threshold glu softmin logmeanexp huber_loss smooth_l1_loss kl_div_loss
            poisson_nll_loss gaussian_nll_loss soft_margin_loss hinge_embedding_loss margin_ranking_loss nll_loss
            cross_entropy_with_logits focal_loss softmax_focal_loss multi_margin_loss multilabel_margin_loss
            multilabel_soft_margin_loss rms_norm cosine_similarity cosine_embedding_loss pairwise_distance cdist
            pdist triplet_margin_loss embedding_bag bilinear scaled_dot_product_attention conv_transpose1d
            pixel_unshuffle channel_shuffle max_pool1d avg_pool1d lp_pool1d adaptive_max_pool1d adaptive_avg_pool1d
            max_unpool1d lp_pool2d max_unpool2d max_pool3d avg_pool3d lp_pool3d adaptive_max_pool3d
            adaptive_avg_pool3d max_unpool3d affine_grid gru dropout""",
    }
)
