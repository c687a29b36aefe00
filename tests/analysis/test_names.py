"""Names beyond CUDA's and NCCL's."""

import pytest

from nsysan._formats import registry
from nsysan._model import names
from nsysan._model.causes import Cause, cuda_cause, os_cause
from nsysan._model.kernel_names import is_collective

PATTERNS = [value for name, value in vars(names).items() if name.endswith("_CALL")]


@pytest.mark.parametrize(
    "call",
    "Malloc Free FreeAsync MallocAsync HostAlloc HostRegister DeviceSynchronize StreamSynchronize "  # noqa: SIM905
    "EventSynchronize Memcpy MemcpyAsync LaunchKernel GraphLaunch GraphInstantiate "
    "StreamBeginCapture StreamCreate".split(),
)
def test_a_hip_call_means_what_its_cuda_twin_does(call):
    def meaning(name):
        return cuda_cause(name), [bool(pattern.match(name)) for pattern in PATTERNS]

    assert meaning("hip" + call) == meaning("cuda" + call)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("hipHostMalloc", Cause.CUDA_ALLOC),
        ("hipHostFree", Cause.CUDA_ALLOC),
        ("hipExtMallocWithFlags", Cause.CUDA_ALLOC),
        ("cuMemHostAlloc", Cause.CUDA_ALLOC),
        ("hipModuleLoadData", Cause.CUDA_INIT),
        ("hipExtModuleLaunchKernel", Cause.LAUNCH_OVERHEAD),
        ("cudaMallocAsync_v11020", Cause.LAUNCH_OVERHEAD),
        ("cuMemAllocFromPoolAsync", Cause.LAUNCH_OVERHEAD),
    ],
)
def test_causes_of_calls(call, cause):
    assert cuda_cause(call) == cause


def test_sendfile_is_file_io_and_send_is_not():
    assert (os_cause("sendfile64"), os_cause("send")) == (Cause.FILE_IO, Cause.HOST_WAIT)


@pytest.mark.parametrize(
    "kernel",
    [
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "_Z25ncclKernel_SendRecv_RINGP11ncclDevComm",
        "void rccl_main_kernel<false>(ncclDevComm*)",
        "mscclKernel_Sum_half_LL_false",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(int)",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)",
        "void (anonymous namespace)::one_shot_all_reduce_kernel<float, 16, 8>(float**)",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)",
        "void nvshmemi_proxy_rma_entrypoint_blocking(void*)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        "void deep_ep::intranode::dispatch<8, 768, 8192>(int4*)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>()",
    ],
)
def test_collectives(kernel):
    assert is_collective(kernel)


@pytest.mark.parametrize(
    "kernel",
    [
        "void at::native::reduce_kernel<512, 1, ReduceOp<float>>(int)",
        "void softmax<cub::WarpAllReduce<float>>(ncclComm*)",
        "fused_all_gather_matmul_kernel",
        "void small_reduce_kernel<float>(int)",
        "triton_poi_fused_all_reduce_add_mul_0",
        "void deep_ep::layout::get_dispatch_layout<256>(long const*)",
    ],
)
def test_kernels_that_compute(kernel):
    assert not is_collective(kernel)


def test_an_export_gives_the_compute_capability_if_it_has_it(recorded, trace):
    (device,) = registry.read(recorded("clean")).devices
    assert device.compute_capability == (9, 0)
    assert trace.kernel(0, 9).events().devices[0].compute_capability is None
