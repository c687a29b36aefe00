"""Steps made of kernels with real names. Durations are milliseconds."""

from analysis.loop import COMPUTE, MS


def aten(operation, dtype="float"):
    return f"void at::native::vectorized_elementwise_kernel<4, {operation}<{dtype}>>(int)"


SGEMM = "ampere_sgemm_128x64_nn"
TF32_GEMM = "sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32"
BF16_GEMM = "nvjet_tst_192x192_64x4_2x1_v_bz_coopB_TNN"
TF32_CONV = "sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc"
FLASH = "void flash::flash_fwd_kernel<Traits<cutlass::bfloat16_t>>(Params)"
SOFTMAX = "void softmax_warp_forward<float, float, float, 10, false, false>(float*)"
SOFTMAX_BACKWARD = "void softmax_warp_backward<float, float, float, 10, false, false>(float*)"
LOG_SOFTMAX = "void softmax_warp_forward<float, float, float, 10, true, false>(float*)"
TOP_K = "void at::native::sbtopk::gatherTopK<float, unsigned int, 2, false>(Info)"
TO_NHWC = "void cudnn::ops::nchwToNhwcKernel<float, float, float>(float*)"
BATCH_NORM = "void cudnn::bn_fw_tr_1C11_kernel_NCHW<float, float, int>(float*)"
BATCH_NORM_NHWC = "void at::native::batch_norm_transform_input_channels_last_kernel<float>(float*)"
GROUP_NORM = "void at::native::RowwiseMomentsCUDAKernel<float>(long)"
MUL = aten("MulFunctor")
CHECK = "void multi_tensor_apply_kernel<_amp_foreach_non_finite_check_and_unscale_cuda_>()"
FUSED_ADAM = "void at::native::multi_tensor_apply_kernel<M<4>, FusedAdamMathFunctor<float>>()"
ADAM = [MUL, *map(aten, ("lerp_scalar_kernel", "addcmul_cuda_kernel", "addcdiv_cuda_kernel"))]


def launch(loop, *kernels, dispatch=0.02):
    for name, ms in kernels:
        loop.work(dispatch)
        loop._enqueue(loop.trace.kernel, COMPUTE, ms * MS, name=name)


def network(*kernels, layers=4, dispatch=0.02):
    return lambda loop, _: launch(loop, *kernels * layers, dispatch=dispatch)
