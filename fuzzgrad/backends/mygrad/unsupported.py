"""The ops that the MyGrad back end lacks, and why."""

from fuzzgrad.backends.tables import by_reason

UNSUPPORTED = by_reason(
    {
        "MyGrad applies it to constant tensors only": "sign floor ceil trunc rint floor_divide remainder fmod",
        "MyGrad treats the operands as constants": "full linspace",
        "`Tensor.copy` starts a new graph, as documented": "copy",
        "MyGrad's needs Numba, and takes no gradient in its first state": "gru",
        "MyGrad's takes and returns NumPy arrays": "sliding_window_view",
        "MyGrad has no such array function": """
            conjugate real real_if_close nan_to_num rsqrt fabs deg2rad rad2deg radians degrees imag angle frac fmax
            fmin hypot copysign float_power ldexp lerp ptp median quantile nansum nanmean average cummax cummin
            logcumsumexp sort partition topk diff gradient trapezoid sum_to_size rollaxis flip flipud fliplr rot90
            tile pad hstack vstack dstack column_stack append split array_split vsplit hsplit dsplit tril triu diag
            diagflat diagonal trace take_along_axis put_along_axis scatter_add scatter_reduce index_add dot inner
            vdot outer kron tensordot cross convolve correlate polyval vander cov diag_embed heaviside interp unwrap
            fftshift ifftshift fft rfft irfft exclusive_cumsum ifft fftn ifftn polar segment_reduce sparse_matmul
            slice_scatter select_scatter diagonal_scatter masked_scatter as_strided_scatter""",
        "MyGrad has no such matrix function": """
            det inv pinv expm sqrtm slogdet matrix_power solve solve_triangular cho_solve lstsq solve_sylvester cond
            cholesky eigvalsh eigh eigvals eig svdvals svd qr lu""",
        "MyGrad has no such special function": """
            erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri dawsn owens_t wofz fresnel gamma gammaln gammasgn
            loggamma rgamma digamma factorial beta betaln poch gammainc gammaincc betainc zeta polygamma
            multigammaln comb i0 i0e i1 i1e j0 j1 y0 y1 jn yn iv ive expi exp1 spence expn sici hyp1f1 hyp2f1
            sph_harm_y entr xlogy xlog1py rel_entr kl_div boxcox boxcox1p logit logsumexp""",
        "MyGrad has no such activation, layer or loss": """
            relu6 log_expit silu quick_gelu mish tanhshrink hardsigmoid hardswish sparse_sigmoid sparse_plus
            log1mexp celu gelu softplus squareplus rrelu prelu hardshrink softshrink threshold softmin logmeanexp
            l1_loss mse_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits
            kl_div_loss poisson_nll_loss gaussian_nll_loss soft_margin_loss hinge_embedding_loss
            cross_entropy_with_logits multilabel_margin_loss multilabel_soft_margin_loss ctc_loss layer_norm
            group_norm instance_norm batch_norm_inference rms_norm standardize local_response_norm normalize
            cosine_similarity cosine_embedding_loss pairwise_distance cdist pdist triplet_margin_loss embedding_bag
            bilinear scaled_dot_product_attention conv_transpose1d conv_transpose2d conv_transpose3d unfold fold
            pixel_shuffle pixel_unshuffle channel_shuffle avg_pool1d lp_pool1d adaptive_max_pool1d
            adaptive_avg_pool1d max_unpool1d avg_pool2d lp_pool2d adaptive_max_pool2d adaptive_avg_pool2d
            max_unpool2d avg_pool3d lp_pool3d adaptive_max_pool3d adaptive_avg_pool3d max_unpool3d interpolate
            grid_sample affine_grid rnn lstm multi_head_attention dropout keyed_dropout""",
    }
)
