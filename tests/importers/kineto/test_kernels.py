"""Kernels' and operators' names as traces show them, written after the libraries' declarations.

Long lists of arguments are cut short.
"""

import pytest

from launchtree.importers.kineto._kernels import (
    KERNELS,
    NCCL,
    function_of,
    known_kernel,
    may_communicate,
    needs_every_rank,
    operator_op,
)

ANON = "void (anonymous namespace)::"
TRT = "void tensorrt_llm::_v1::kernels::"
INFER = "void flashinfer::"
EP = "void deep_ep::"
SYMM = "c10d::symmetric_memory::"

COMMUNICATION = {
    ("NCCL", None): [
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)",
        "ncclSymkDevKernel_AllGather_LLMC(ncclSymkDevWorkArgs4K)",
        "void rccl_main_kernel<1, false>(ncclDevComm*)",
        "mscclKernel_Sum_float_LL(ncclDevComm*)",
        "void mscclpp::collective::allreducePacket<float>(float*)",
        ANON + "ncclDevKernel_Generic(int)",
        "_Z23ncclDevKernel_Generic_124ncclDevKernelArgsStorageILm4096EE.kd",
        "_Z13oneRankReduceP11ncclDevComm",
    ],
    ("vLLM", "all_reduce"): [
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(vllm::RankData*, vllm::RankSignals, vllm::Signal*)",
        "void vllm::cross_device_reduce_2stage<__half, 8>(vllm::RankData*, vllm::RankSignals) [clone .kd]",
        "void quickreduce::allreduce_prototype_twoshot<quickreduce::AllReduceTwoshot<__half>, __half>(__half const*)",
        "void vllm::minimax_reduce_qk_rms_kernel_lamport_float4<__half, 4, 6144, 1024>(MiniMaxReduceRMSParams)",
    ],
    ("SGLang", "all_reduce"): [
        "void sglang::cross_device_reduce_1stage<__half, 8>(sglang::RankData*, sglang::RankSignals)",
        "void sglang::allreduce_LL_2node<__half>(mscclpp::MemoryChannelDeviceHandle*, __half*)",
        ANON + "all_reduce_one_shot_push_kernel<__half, 4u, true>((anonymous namespace)::AllReducePushData)",
        ANON + "all_reduce_two_shot_kernel<float, 8u, true>(host::distributed::AllReduceData const*)",
        ANON + "parallel_qknorm_across_head<(anonymous namespace)::KernelTrait<__half, 4u, 6144l, 1024l, true> >()",
    ],
    ("TensorRT-LLM", "all_reduce"): [
        "void tensorrt_llm::kernels::oneShotAllReduceKernel<__half, 4>(tensorrt_llm::kernels::AllReduceParams)",
        TRT + "twoShotAllReduceKernel<float, 8>(AllReduceParams)",
        TRT + "lowPrecisionTwoShotAllReduceKernel<__half, __nv_fp8_e4m3, 4>(LowPrecisionAllReduceParams)",
        TRT + "lowPrecisionTwoShotHierAllReduceKernel<__half, __nv_fp8_e4m3, 8>(LowPrecisionAllReduceParams)",
        TRT + "ar_fusion::allreduce_fusion_kernel_twoshot_sync<(AllReduceFusionPattern)1, __half, 8, false>()",
        TRT + "ar_fusion::moe::moereduce_allreduce_fusion_kernel_oneshot_lamport<__half, 8, true, true, false>()",
        TRT + "mnnvl::twoshot_allreduce_kernel<8, __nv_bfloat16>(__nv_bfloat16*, __nv_bfloat16*)",
        TRT + "mnnvl::RMSNorm<7168, 128, 1, __nv_bfloat16, __nv_bfloat16>(__nv_bfloat16*)",
        TRT + "ub::userbuffers_fp16_sum_inplace_gpu_rw<__half, 8>(int, int, int)",
        TRT + "ub::userbuffers_fp16_sum_gpu_mc_rmsnorm<__nv_bfloat16, 1, false>(int, int, int)",
        INFER + "trtllm_allreduce::reduce_fusion::lamport_style_one_shot_all_reduce_norm_kernel<1, __half, 2>()",
        INFER + "trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<(AllReduceFusionPattern)1, float>()",
        INFER + "trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<(unsigned char)4, __nv_bfloat16, true>()",
        INFER + "trtllm_mnnvl_allreduce::twoshotAllreduceKernel<(unsigned char)8, __half>(__half*)",
        INFER + "trtllm_mnnvl_allreduce::rmsNormLamport<__half, __half, 1>(__half*, __half*)",
    ],
    ("TensorRT-LLM", "all_gather"): [TRT + "ub::userbuffers_fp16_sum_inplace_gpu_mc_res_allgather<__half, 1>(int)"],
    ("TensorRT-LLM", "all_to_all"): [
        TRT + "moe_comm::moeA2ADispatchKernel<tensorrt_llm::_v1::kernels::moe_comm::BlockPolicy, 8>(int const*)",
        TRT + "moe_comm::moeA2ACombineKernel<__nv_bfloat16, WarpPolicy, 8>(CombineKernelPointers)",
        TRT + "moeAllToAllKernel<1, false>(FusedMoeCommKernelParam, FusedMoeWorkspace, bool)",
        TRT + "helixAllToAllKernel<false>(HelixAllToAllParams)",
        TRT + "moe_prepare::computeCountAndIndiceDevice<8>(int*, int*, int*)",
        TRT + "moe_prepare::allToAllMetadataDevice<PipelineConfig<4, 16>, int4, float4>(int*, int*)",
    ],
    ("AITER", "all_reduce"): [
        "_ZN5aiter26cross_device_reduce_1stageIDF16bLi8ELb0EEEvPNS_8RankDataE",
        "_ZN5aiter37cross_device_reduce_2stage_write_modeIDF16bLi8ELb0EEEvPNS_8RankDataE.kd",
        "_ZN5aiter33reduce_scatter_cross_device_storeIDF16bLi8EEEvPNS_8RankDataE",
        "void aiter::allreduce_fusion_kernel_1stage<__half, __half, 8>(aiter::RankData*)",
        "void aiter::allReduceQuantFp8<__half, 128, 8, 8, (void*)0>(aiter::RankData*)",
        "allreduce_kernel_func",
        "allreduce_rmsnorm_qnt_N8192_kernel.kd",
    ],
    ("AITER", "all_gather"): [
        "void aiter::allgather_naive<float, 4>(aiter::RankData*, aiter::RankSignals)",
        "_ZN5aiter13allgather_vecIDF16bLi8EEEvPNS_8RankDataE",
    ],
    ("AITER", "reduce_scatter"): ["_ZN5aiter24reduce_scatter_first_dimIDF16bLi8EEEvPNS_8RankDataE"],
    ("DeepEP", "all_to_all"): [
        EP + "intranode::dispatch<8, 768, 8192>(int4*, float*, int*)",
        EP + "internode::combine<false, 4, __nv_bfloat16, 24>(int4*, float*)",
        EP + "legacy::internode_ll::dispatch<true, false, 7168>(void*, void*)",
        EP + "elastic::hybrid_dispatch_impl<false, false, 24>(void*, ncclDevComm, ncclWindow_vidmem*)",
        EP + "ep::combine_impl<true, false, true, 24>(__nv_bfloat16*, float*)",
        "_ZN7deep_ep12internode_ll7combineILb0ELi7168ELi9EEEvPvS2_",
        "void hybrid_ep::dispatch_kernel<unsigned short>(hybrid_ep::dispatch_kernel_param_t<unsigned short>)",
    ],
    ("DeepEP", "all_gather"): ["void ag_nvl_kernel<1024>(void**, void*, int, long*)"],
    ("DeepEP", "barrier"): [
        EP + "intranode::barrier<8>(int**, int)",
        EP + "intranode::notify_dispatch<8>(int const*, int*)",
        EP + "intranode::cached_notify_combine<8>(void**, int*)",
        EP + "legacy::internode::cached_notify<false, 8192>(int, int)",
        EP + "internode_ll::clean_low_latency_buffer<256>(int*, int, int*, int)",
        EP + "elastic::barrier_impl<true, 1, 512, 1, 8>(ncclDevComm, ncclWindow_vidmem*, void*, int, int)",
        "void hybrid_ep::device_sync_kernel<8>(unsigned int*)",
    ],
    ("symmetric memory", "all_reduce"): [
        ANON + "multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*, unsigned long, unsigned int**)",
        ANON + "multimem_one_shot_all_reduce_kernel<float, 16>(float*, float*, unsigned long)",
        ANON + "one_shot_all_reduce_kernel<float, 16, 8>(float**, float*)",
        ANON + "two_shot_all_reduce_kernel<c10::BFloat16, 16, 4, false, false>(c10::BFloat16**)",
        ANON + "two_shot_all_reduce_kernel_inplace<c10::BFloat16, 16, 4>(c10::BFloat16**)",
    ],
    ("symmetric memory", "reduce_scatter"): [
        ANON + "two_shot_all_reduce_kernel<c10::BFloat16, 16, 4, true, false>(c10::BFloat16**)",
        "_ZN12_GLOBAL__N_1L26two_shot_all_reduce_kernelIfLi16ELi8ELb1ELb1EEEvPPT_",
    ],
    ("symmetric memory", "all_gather"): [ANON + "multimem_all_gather_kernel<16>(char*, char*, unsigned long)"],
    ("symmetric memory", "all_to_all"): [
        "c10d::nvshmem_extension::allToAllV(void*, void*, long*, unsigned long, int)",
        "void c10d::nvshmem_extension::exchangeSplitAndOffset_2d<false>(long*, long*, int, int)",
    ],
    ("symmetric memory", "barrier"): [SYMM + "barrier_kernel(unsigned int**, int, int, int, unsigned long)"],
    ("symmetric memory", None): [
        ANON + "multimem_one_shot_reduce_kernel<float, 16>(float*, float*, unsigned long)",
        SYMM + "put_signal_kernel(unsigned int**, int, int, int, int, unsigned long)",
        SYMM + "wait_signal_kernel(unsigned int**, int, int, int, int, unsigned long)",
    ],
    # In no row, and mostly made up.
    ("", "all_reduce"): [
        ANON + "all_reduce_kernel<(anonymous namespace)::AllReducePushImpl<__half, 8u, true>, 1>(AllReduceParams)",
        "void lib::fused_allreduce_gemma_norm<2>(void*)",
        "_ZN3lib13ringAllReduceINS_11BlockPolicyEEEvP9Workspace",
    ],
    ("", "all_to_all"): ["lib_all2all_kernel"],
}
LOCAL_STEPS = [
    TRT + "ar_fusion::lamport_initialize_kernel(float*, unsigned long)",
    TRT + "lowPrecisionHierPreprocessKernel<__half, __nv_fp8_e4m3>(__half const*, unsigned long, __nv_fp8_e4m3*)",
    TRT + "moe_comm::moeA2APrepareDispatchKernel(int*, int*, int, unsigned int*)",
    TRT + "moe_comm::moeA2APrepareCombineKernel<BlockPolicy>(unsigned char*)",
    TRT + "moe_comm::moeA2ASanitizeExpertIdsKernel(int*, int const*, int, int, int, int)",
    INFER + "trtllm_allreduce::reduce_fusion::lamport_initialize_kernel<__half>(__half*, unsigned long)",
    INFER + "trtllm_alltoall::moe_prepare::computeCumsumDevice(int*, int*, int, int)",
    "_ZN5aiter30local_device_load_rmsnorm_512nIDF16bLi14EEEvNS_11RankSignalsE",
    EP + "layout::get_dispatch_layout<256, 32, 8>(long const*, int*)",
    EP + "internode::get_dispatch_layout<256, 32, 8>(long const*, int*)",
    EP + "elastic::dispatch_copy_epilogue_impl<true, false>(void*, void*)",
    EP + "ep::combine_reduce_epilogue_impl<true, false>(__nv_bfloat16*)",
    ANON + "memcpy_kernel<16u>(void*, void const*, unsigned int)",
    "Memcpy DtoD (Device -> Device)",
    "void at::native::(anonymous namespace)::CatArrayBatchedCopy<float, unsigned int, 1, 128, 1>(float*)",
    "void at::native::_scatter_gather_elementwise_kernel<128, 4, at::native::ReduceAdd>(int)",
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<bool>>(at::native::ReduceOp<bool>)",
    "_ZN2at6native24vectorized_gather_kernelILi16ElEEvPcS2_",
    "void at_cuda_detail::cub::DeviceReduceSingleTileKernel<Policy600, float*>(float*)",
    "triton_poi_fused_all_gather_into_tensor_2",
    "triton_red_fused__to_copy_add_all_reduce_mean_0",
]
COMPUTE = [
    INFER + "trtllm_allreduce::reduce_fusion::rms_norm_kernel<__half, false, true>(AllReduceParams<__half>)",
    INFER + "trtllm_alltoall::computeSendRecvIndicesKernel<8, 1024>(MoeEpWorldInfo)",
    INFER + "norm::RMSNormKernel<8u, __half>(__half*)",
    "_dcp_a2a_unpack_combine_kernel",
    "void flash::flash_fwd_splitkv_combine_kernel<Flash_fwd_kernel_traits<128, 64>, 4, 1, true>(Flash_fwd_params)",
    "void cutlass::device_kernel<flash::FlashAttnFwdSm90<Allreduce<4>>>(Params)",
    "_ZN7cutlass13device_kernelINS_4gemm6kernel13GemmUniversalI9AllReduceEEEEvNT_6ParamsE",
    "_ZN5flash16flash_fwd_kernelI9AllreduceILi4EEEEv16Flash_fwd_params",
    "void vllm::moe::moe_align_block_size_kernel<int>(int const*, int*)",
    "void moe_permute_row_map<int>(int const*, int*)",
    "void hybrid_ep::scan<256, 24>(bool const*)",
    "void lib::small_reduce_kernel<float>(float*)",
    "void lib::BlockAllReduceTest(float*)",
    "void lib::all_gather_copy_out_kernel(void*)",
    "void lib::GemmAllReduceKernel<128>(void*)",
    "void lib::scale<float>(ncclDevComm*)",
    "pynccl_helper",
]
OPERATORS = {
    "all_reduce": """
        vllm::all_reduce vllm::all_reduce_symmetric_with_copy _C_custom_ar::all_reduce _C_custom_ar::qr_all_reduce
        sglang::inplace_all_reduce sglang::flashinfer_allreduce sgl_kernel::qr_all_reduce trtllm::allreduce
        trtllm::mnnvl_fusion_allreduce trtllm::moe_allreduce aiter::all_reduce aiter::fused_allreduce_rmsnorm_quant
        symm_mem::multimem_all_reduce_ symm_mem::one_shot_all_reduce_copy_out symm_mem::two_shot_all_reduce_""",
    "all_gather": """
        vllm::all_gather sglang::reg_all_gather_into_tensor trtllm::allgather_pg aiter::all_gather_unreg
        symm_mem::multimem_all_gather_out""",
    "reduce_scatter": "vllm::reduce_scatter sglang::reg_reduce_scatter_tensor symm_mem::reduce_scatter_out",
    "all_to_all": """
        sglang::reg_all_to_all_single trtllm::moe_a2a_dispatch trtllm::moe_a2a_combine trtllm::moe_comm
        symm_mem::nvshmem_all_to_all symm_mem::all_to_all_vdev_2d""",
    "reduce": "symm_mem::multimem_one_shot_reduce_out",
    "broadcast": "symm_mem::nvshmem_broadcast",
    None: """
        _C_custom_ar::register_graph_buffers aiter::init_custom_ar trtllm::register_allreduce_tactic
        trtllm::clear_allreduce_tactic_cache trtllm::validate_allreduce_tuning_buckets trtllm::moe_a2a_initialize
        trtllm::moe_a2a_sanitize_expert_ids trtllm::userbuffers_allreduce_finalize symm_mem::memset32_
        symm_mem::fused_all_gather_matmul vllm::patched_fused_scaled_matmul_reduce_scatter fsdp::all_gather_copy_in
        FSDP::all_gather c10d::allreduce_ _c10d_functional::all_reduce c10d_functional::all_reduce
        _dtensor::shard_dim_alltoall aten::scatter_reduce nccl:all_reduce all_reduce""",
}


@pytest.mark.parametrize(
    ("name", "library", "op"), [(name, *answer) for answer, names in COMMUNICATION.items() for name in names]
)
def test_a_kernel_that_communicates_has_its_library_and_operation(name, library, op):
    known = known_kernel(name)
    assert known is not None
    assert library in known.library.split(", ")
    assert known.op == op


def test_every_row_is_the_answer_for_some_name():
    assert set(KERNELS) <= {known_kernel(name) for names in COMMUNICATION.values() for name in names}
    assert NCCL in KERNELS


@pytest.mark.parametrize("name", LOCAL_STEPS + COMPUTE)
def test_a_local_kernel_is_compute(name):
    assert known_kernel(name) is None


@pytest.mark.parametrize("name", LOCAL_STEPS)
def test_a_local_step_is_not_the_work_of_the_call_that_launched_it(name):
    assert not may_communicate(name)


def test_a_signal_between_two_ranks_does_not_need_every_rank():
    assert [needs_every_rank(name) for name in COMMUNICATION["symmetric memory", None]] == [True, False, False]


@pytest.mark.parametrize(("name", "op"), [(name, op) for op, names in OPERATORS.items() for name in names.split()])
def test_an_operators_operation(name, op):
    assert operator_op(name) == op


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("_ZN5aiter13allgather_vecIfLi8EEEvPNS_8RankDataE", "aiter::allgather_vec"),
        ("_ZL4fill9AllReduce", "fill"),
        ("_ZN5aiter99cut", "aiter::cut"),
        ("_Z", "_Z"),
        ("", ""),
    ],
)
def test_a_mangled_names_function(name, function):
    assert function_of(name) == function
