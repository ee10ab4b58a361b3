"""The ops that the tinygrad back end lacks, and why."""

from fuzzgrad.backends.tables import by_reason

UNSUPPORTED = by_reason(
    {
        "tinygrad unrolls its Jacobi rounds into a graph that takes too long to compile": "svd svdvals",
        "tinygrad's takes Python numbers, and no tensor": "full linspace",
        "tinygrad does not differentiate an update of a view": "write_view write_overlap",
        "Python must read a value to branch on it, which in tinygrad can cut the gradient": "while_loop if_else",
        "tinygrad's takes no key": "keyed_dropout",
        "tinygrad has no such array function": """
            positive conjugate real real_if_close nan_to_num cbrt fabs expm1 log1p sinc deg2rad rad2deg radians
            degrees imag angle frac fmax fmin logaddexp2 hypot arctan2 float_power ldexp ptp median quantile nansum
            nanmean average partition diff gradient trapezoid sum_to_size atleast_1d atleast_2d atleast_3d moveaxis
            rollaxis flipud fliplr rot90 hstack vstack dstack column_stack append array_split vsplit hsplit dsplit
            diagflat trace index_add inner vdot outer kron tensordot cross convolve correlate polyval vander cov
            diag_embed heaviside interp unwrap fftshift ifftshift fft rfft irfft exclusive_cumsum ifft fftn ifftn
            polar segment_reduce sparse_matmul slice_scatter select_scatter diagonal_scatter masked_scatter
            as_strided_scatter""",
        "tinygrad has no such matrix function": """
            det inv pinv expm sqrtm slogdet matrix_power solve solve_triangular cho_solve lstsq solve_sylvester
            vector_norm norm cond cholesky eigvalsh eigh eigvals eig lu""",
        "tinygrad has no such special function": """
            erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri dawsn owens_t wofz fresnel gamma gammaln gammasgn loggamma
            rgamma digamma factorial beta betaln poch gammainc gammaincc betainc zeta polygamma multigammaln comb i0
            i0e i1 i1e j0 j1 y0 y1 jn yn iv ive expi exp1 spence expn sici hyp1f1 hyp2f1 sph_harm_y entr xlogy
            xlog1py rel_entr kl_div boxcox boxcox1p logit""",
        "tinygrad has no such activation, layer or loss": """
            tanhshrink sparse_sigmoid sparse_plus log1mexp squareplus rrelu prelu hardshrink softshrink threshold
            glu logmeanexp l1_loss mse_loss huber_loss smooth_l1_loss kl_div_loss poisson_nll_loss gaussian_nll_loss
            soft_margin_loss hinge_embedding_loss margin_ranking_loss cross_entropy_with_logits focal_loss
            softmax_focal_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss ctc_loss
            local_response_norm cosine_similarity cosine_embedding_loss pairwise_distance cdist pdist
            triplet_margin_loss embedding_bag bilinear unfold fold pixel_shuffle pixel_unshuffle channel_shuffle
            lp_pool1d adaptive_max_pool1d adaptive_avg_pool1d lp_pool2d adaptive_max_pool2d adaptive_avg_pool2d
            lp_pool3d adaptive_max_pool3d adaptive_avg_pool3d grid_sample affine_grid rnn gru multi_head_attention
            dropout""",
    }
)
