"""The ops that the JAX back end lacks, and why."""

from fuzzgrad.backends.tables import by_reason

UNSUPPORTED = by_reason(
    {
        "JAX has no loss functions": """
            l1_loss mse_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits
            kl_div_loss poisson_nll_loss gaussian_nll_loss soft_margin_loss hinge_embedding_loss margin_ranking_loss
            nll_loss cross_entropy cross_entropy_with_logits focal_loss softmax_focal_loss multi_margin_loss
            multilabel_margin_loss multilabel_soft_margin_loss ctc_loss cosine_embedding_loss triplet_margin_loss""",
        "JAX has no such layer; libraries on top of it build one from other ops": """
            layer_norm group_norm instance_norm batch_norm batch_norm_inference rms_norm local_response_norm
            normalize cosine_similarity pairwise_distance cdist pdist embedding_bag bilinear fold pixel_shuffle
            pixel_unshuffle channel_shuffle affine_grid lp_pool1d lp_pool2d lp_pool3d adaptive_max_pool1d
            adaptive_max_pool2d adaptive_max_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
            max_unpool1d max_unpool2d max_unpool3d rnn lstm gru multi_head_attention""",
        "jax.nn has no such activation": """
            quick_gelu tanhshrink rrelu prelu hardshrink softshrink threshold softmin""",
        "jax.numpy has no such function": """
            sum_to_size diag_embed real_if_close lerp sliding_window_view polar as_strided_scatter""",
        "jax.scipy.special has no such function": "erfcinv rgamma j0 j1 y0 y1 yn iv ive",
        "JAX does not differentiate the Schur decomposition": "sqrtm solve_sylvester",
    }
)
