"""A quick, fixed part of ONNX's node suite. `python -m tests.models.node_suite` runs all of it."""

import pytest

import ckw_py as ckw
from tests.cases import slow
from tests.models import node_suite

PASSED = """
    argmax_keepdims_random_select_last_index
    averagepool_2d_ceil_last_window_starts_on_pad averagepool_2d_dilations batchnorm_epsilon bitshift_right_uint8
    cast_FLOAT_to_BFLOAT16 center_crop_pad_crop_and_pad clip concat_3d_axis_negative_2 conv_with_autopad_same
    convtranspose_output_shape cumsum_1d_reverse_exclusive depthtospace_crd_mode_example dequantizelinear_blocked
    div_int32_trunc einsum_batch_matmul einsum_batch_diagonal expand_dim_changed flatten_negative_axis1
    gather_elements_negative_indices gather_negative_indices gathernd_example_int32_batch_dim1 gemm_all_attributes
    group_normalization_epsilon hardswish if layer_normalization_3d_axis1_epsilon
    maxpool_2d_same_lower mod_mixed_sign_float32
    onehot_negative_indices pow_types_int32_int32 quantizelinear_axis range_int32_type_negative_delta reflect_pad
    reduce_max_empty_set reduce_sum_negative_axes_keepdims_example reshape_zero_and_negative_dim
    resize_downsample_scales_linear_align_corners resize_upsample_sizes_nearest_not_larger scatternd shape_start_1_end_2
    slice_neg_steps softmax_axis_0 split_1d_uneven_split_opset18 squeeze_negative_axes tile transpose_all_permutations_3
    scatter_elements_mean_integer triu_neg unsqueeze_unsorted_axes
"""
SLOW = [
    "attention_4d_gqa_attn_mask",
    "attention_4d_causal_fp16",
    "flexattention_score_mod",
    "gru_batchwise",
    "linear_attention_gated_delta_gqa",
    "logcumsumexp_special_values",
    "gridsample_volumetric_bilinear_align_corners_0",
    "logsoftmax_small_log_probability_float32_axis_1_expanded",
]
REFUSED = {
    "cast_FLOAT_to_FLOAT8E4M3FN": "float8e4m3fn",
    "identity_sequence": "sequence",
    "det_2d": "Det",
    "convtranspose_3d": "5 axes",
    "resize_tf_crop_and_resize": "tf_crop_and_resize",
    "training_dropout": "training",
}


@pytest.mark.parametrize("name", [*PASSED.split(), *map(slow, SLOW)])
def test_a_case_passes(name, device):
    if name in ("scatter_elements_mean_integer", "resize_downsample_scales_linear_align_corners"):
        pytest.importorskip("onnx", minversion="1.24", reason="ONNX 1.24 added or corrected this case")
    node_suite.check(name, device)


@pytest.mark.parametrize("name", REFUSED)
def test_a_case_is_refused_with_its_cause(name, device):
    with pytest.raises(ckw.UnsupportedError, match=REFUSED[name]):
        node_suite.check(name, device)
