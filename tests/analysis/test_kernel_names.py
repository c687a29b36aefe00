"""The table of kernel names, from Volta to Blackwell."""

import pytest

from nsysan._model.events import Device
from nsysan._model.gpus import find_tensor_cores
from nsysan._model.kernel_names import kernel_type, short_kernel_name
from nsysan._model.kernels import KIND_OF, Work

# Kind, precision, tensor cores, name.
TABLE = """
matmul float32 no volta_sgemm_128x64_nn
matmul float16 yes volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_tn
matmul float16 yes volta_h884gemm_64x64_ldg8_nn
matmul float16 no volta_fp16_sgemm_fp16_128x32_tn
matmul float64 no volta_dgemm_64x64_nn
matmul float16 yes turing_fp16_s1688gemm_fp16_256x128_ldg8_f2f_stages_32x1_nn
matmul float32 no ampere_sgemm_64x32_sliced1x4_nt
matmul bfloat16 yes ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn
matmul float16 yes ampere_s16816gemm_fp16_128x128_ldg8_stages_64x3_nt
matmul tf32 yes void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x256_16x4_tn_align4>(T1::Params)
matmul float16 yes void cutlass::Kernel<cutlass_75_tensorop_s1688gemm_f16_64x64_nt_align2>(Params)
matmul float64 yes void cutlass::Kernel<cutlass_80_tensorop_d884gemm_64x32_16x4_nn_align1>(Params)
matmul float32 no void cutlass::Kernel2<cutlass_80_simt_sgemm_128x256_8x4_nt_align1>(T1::Params)
matmul int8 yes void cutlass::Kernel<cutlass_80_tensorop_i16832gemm_s8_128x64_128x3_tn_align16>(Params)
matmul float32 no sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_execute_kernel
matmul tf32 yes sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32_warpgroupsize2x1x1
matmul float8 yes sm89_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n_tilesize128x128x64_stage3_tensor16x8x32
matmul bfloat16 yes nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN
matmul float16 yes nvjet_sm90_hsh_256x128_64x4_1x2_h_bz_coopA_NTT
matmul float8 yes nvjet_sm100_qqtst_128x256_128x6_2x1_2cta_v_bz_bias_TNT
matmul float32 no cutlass3x_sm100_simt_sgemm_f32_f32_f32_f32_f32_64x64x16_1x1x1_3_tnn_align1
matmul tf32 yes cutlass3x_sm100_tensorop_s128x128x8gemm_f32_f32_f32_f32_f32_128x128x32_0_tnn_align4
matmul ? ? gemm_fusion_dot_general_5
matmul ? ? triton_tem_fused_addmm_3
matmul float32 no void gemv2T_kernel_val<int, int, float, float, float, 128, 16>(Params, float, float)
convolution float32 no volta_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148t_nt_v1
convolution float32 no cudnn_infer_ampere_scudnn_128x64_relu_xregs_large_nn_v1
convolution float16 yes volta_fp16_s884cudnn_fp16_256x128_ldg8_relu_f2f_exp_small_nhwc2nchw_tn_v1
convolution float16 yes turing_h1688cudnn_128x128_ldg8_relu_exp_small_nhwc_tn_v1
convolution float16 yes Volta_hmma_implicit_gemm_fprop_fp32_nhwc_128x128x64x1_1x3x3x0x1
convolution float32 no void wgrad_alg0_engine<float, (int)128, (int)5>(int, int, const T1 *)
convolution tf32 yes sm80_xmma_dgrad_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nhwc_tensor16x8x8
convolution bfloat16 yes void cutlass__5x_cudnn::Kernel<cutlass_tensorop_bf16_s16816fprop_bf16>(T1)
convolution float32 no void at::native::conv_depthwise2d_forward_kernel<3, float, int>(Accessor)
attention bfloat16 yes void pytorch_flash::flash_fwd_kernel<Traits<128, cutlass::bfloat16_t>>(Params)
attention float16 yes fmha_cutlassB_f16_aligned_64x64_k64_sm75(AttentionBackwardKernel<Sm75>::Params)
attention float32 no fmha_cutlassF_f32_aligned_64x64_rf_sm70(AttentionKernel<float, Sm70>::Params)
attention bfloat16 yes void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::bfloat16_t>>(Params)
attention 16-bit yes cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x64
attention float8 yes fmhaSm100aKernel_QkvE4m3OBfloat16H64PagedKvCausalP16VarSeqQ128Kv128
normalization float32 no void cudnn::bn_bw_1C11_kernel_new<float, float, float2, 128>(float)
normalization bfloat16 no void at::native::batch_norm_backward_kernel<c10::BFloat16, float>(Accessor)
normalization float32 no void at::native::<unnamed>::vectorized_layer_norm_kernel<float, float>(int)
elementwise float16 no void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<c10::Half>>(int)
elementwise ? no loop_add_fusion
conversion float32 no void cudnn::ops::nchwToNhwcKernel<float, float, float, false>(float const*)
conversion bfloat16 no void at::native::vectorized_elementwise_kernel<8, bfloat16_copy_kernel_cuda(T)>()
optimizer float32 no void at::native::multi_tensor_apply_kernel<Metadata<4>, FusedAdamMathFunctor<float>>()
reduction float32 no void at::native::reduce_kernel<512, 1, ReduceOp<float, MeanOps<float>>>(T3)
compiled ? no triton_poi_fused_convolution_relu_3
compiled ? no triton_per_fused__scaled_dot_product_flash_attention_native_layer_norm_1
communication float32 no ncclDevKernel_AllReduce_Sum<float>(Args)
other ? ? jacobi_kernel(float*, float const*, float*, int, int, int)
other ? ? [Unknown]
"""


@pytest.mark.parametrize("row", TABLE.strip().splitlines())
def test_a_name_tells_kind_precision_and_tensor_cores(row):
    *expected, name = row.split(maxsplit=3)
    found = kernel_type(name)
    tensor_cores = {True: "yes", False: "no", None: "?"}[found.tensor_cores]
    assert [KIND_OF[found.work].id, found.precision.id or "?", tensor_cores] == expected


def test_every_work_has_a_kind():
    assert set(KIND_OF) == set(Work)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void ns::add<float>(float*)", "add"),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl(T)>()",
            "vectorized_elementwise_kernel<GeluCUDAKernelImpl>",
        ),
        (
            "void multi_tensor_apply_kernel<M<1>, BinaryOpScalarFunctor<float>, std::plus<float>>()",
            "multi_tensor_apply_kernel<BinaryOpScalarFunctor, plus>",
        ),
        (
            "void cutlass::Kernel2<cutlass_80_simt_sgemm_64x64_nn>(T)",
            "cutlass_80_simt_sgemm_64x64_nn",
        ),
        (
            "sm90_xmma_gemm_tilesize64x64x32_warpgroupsize1x1x1_execute",
            "sm90_xmma_gemm_tilesize64x64x32",
        ),
        (
            "_ZN19cutlass_cudnn_train6KernelINS_4conv6kernel23ImplicitGemmConvolutionINS1_11thread",
            "Kernel<ImplicitGemmConvolution>",
        ),
        ("_ZN2ck12_GLOBAL__N_111kernel_convINS_3FooEE", "kernel_conv"),
    ],
)
def test_short_names_keep_what_tells_kernels_apart(name, short):
    assert short_kernel_name(name) == short


@pytest.mark.parametrize("name", ["_Z", "_Z0", "_ZN999x", "<", "(", "::", "elementwise<" * 10_000])
def test_an_odd_name_is_still_named(name):
    assert short_kernel_name(name)
    assert kernel_type(name).work in (Work.OTHER, Work.ELEMENTWISE)


@pytest.mark.parametrize(
    ("name", "capability", "kernels", "expected"),
    [
        ("Tesla V100-SXM2-16GB", None, [], (False, 4.0)),
        ("NVIDIA A100 80GB PCIe", None, [], (True, 8.0)),
        ("NVIDIA A10G", None, [], (True, 1.3)),
        ("NVIDIA H20", (9, 0), [], (True, 1.7)),
        ("NVIDIA GH200 480GB", None, [], (True, 7.4)),
        ("A GPU of next year", (10, 3), [], (True, 15.0)),
        (None, None, ["nvjet_tst_64x8"], (True, 4.0)),
        (None, None, ["volta_sgemm_128x64_nn"], None),
        ("NVIDIA GeForce GTX 1660", (7, 5), [], None),
        ("Tesla P100", None, [], None),
        ("AMD Instinct MI300X", None, [], None),
    ],
)
def test_tensor_cores_go_by_name_then_generation_then_kernels(name, capability, kernels, expected):
    found = find_tensor_cores(Device(0, name, capability), kernels)
    assert (found and (found.ampere, round(found.lead[1], 1))) == expected
