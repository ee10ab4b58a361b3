"""The ops that the autograd back end lacks, and why."""

from fuzzgrad.backends.tables import by_reason

UNSUPPORTED = by_reason(
    {
        "autograd has no gradient rule for this NumPy function": """
            ptp median quantile nansum nanmean average cumprod cummax cummin logcumsumexp trapezoid take
            take_along_axis positive cbrt frac copysign fmod float_power ldexp full_like flip dstack diagflat
            sliding_window_view vdot correlate polyval vander cov heaviside interp unwrap""",
        "autograd has no gradient rule for this linear algebra function": """
            expm matrix_power cho_solve lstsq vector_norm cond eigvalsh eigvals qr lu""",
        "autograd.scipy.special has no such function": """
            softmax log_expit erfcx ndtr log_ndtr ndtri dawsn owens_t wofz fresnel loggamma factorial poch zeta comb
            i0e i1e expi exp1 spence expn sici hyp1f1 hyp2f1 sph_harm_y entr xlogy xlog1py rel_entr kl_div boxcox
            boxcox1p""",
        "autograd cannot write to an array": """
            setitem put_along_axis scatter_add scatter_reduce index_add masked_fill write_view write_overlap
            slice_scatter select_scatter diagonal_scatter masked_scatter as_strided_scatter""",
        "NumPy has no such function": "topk sum_to_size rsqrt lerp exclusive_cumsum polar segment_reduce sparse_matmul",
        "autograd has no activation functions": """
            relu6 selu silu quick_gelu mish softsign tanhshrink hardsigmoid hardswish sparse_sigmoid sparse_plus
            log1mexp elu celu gelu softplus squareplus leaky_relu rrelu prelu hardtanh hardshrink softshrink
            threshold glu softmin logmeanexp""",
        "autograd has no loss functions": """
            l1_loss mse_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits
            kl_div_loss poisson_nll_loss gaussian_nll_loss soft_margin_loss hinge_embedding_loss margin_ranking_loss
            nll_loss cross_entropy cross_entropy_with_logits focal_loss softmax_focal_loss multi_margin_loss
            multilabel_margin_loss multilabel_soft_margin_loss ctc_loss cosine_embedding_loss triplet_margin_loss""",
        "autograd has no neural-network layers": """
            conv_transpose1d conv_transpose2d conv_transpose3d unfold fold pixel_shuffle pixel_unshuffle
            channel_shuffle interpolate grid_sample affine_grid layer_norm group_norm instance_norm batch_norm
            batch_norm_inference rms_norm standardize local_response_norm normalize cosine_similarity
            pairwise_distance cdist pdist embedding_bag bilinear scaled_dot_product_attention max_pool1d max_pool2d
            max_pool3d avg_pool1d avg_pool2d avg_pool3d lp_pool1d lp_pool2d lp_pool3d adaptive_max_pool1d
            adaptive_max_pool2d adaptive_max_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
            max_unpool1d max_unpool2d max_unpool3d rnn lstm gru multi_head_attention dropout keyed_dropout""",
    }
)
