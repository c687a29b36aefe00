"""The table of kernel names, from Volta to Blackwell."""

from pathlib import Path

import pytest

from nsysan._model.events import Device
from nsysan._model.gpus import find_tensor_cores
from nsysan._model.kernel_names import kernel_type, short_kernel_name
from nsysan._model.kernels import KIND_OF, Work

# Kind, precision, tensor cores, name.
TABLE = Path(__file__).with_name("kernel_names.txt").read_text()


@pytest.mark.parametrize("row", TABLE.splitlines())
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
            "void at::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl(T)>()",
            "vectorized_elementwise_kernel<GeluCUDAKernelImpl>",
        ),
        (
            "void multi_tensor_apply_kernel<M, BinaryOpScalarFunctor<float>, std::plus<float>>()",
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
        ("AMD Instinct MI300X", None, [], (True, 4)),
    ],
)
def test_tensor_cores_go_by_name_then_generation_then_kernels(name, capability, kernels, expected):
    found = find_tensor_cores(Device(0, name, capability), kernels)
    assert (found and (found.ampere, round(found.lead[1], 1))) == expected
