// The enumerations of the kbt dialect.

#ifndef KB_DIALECT_KBT_KBTENUMS_TD
#define KB_DIALECT_KBT_KBTENUMS_TD

include "mlir/IR/EnumAttr.td"

def KBT_SyncKind : I32EnumAttr<"SyncKind", "a fence, a commit or a wait", [
    I32EnumAttrCase<"Warp", 0, "warp">,
    I32EnumAttrCase<"DeviceFence", 1, "device_fence">,
    I32EnumAttrCase<"ProxyFence", 2, "proxy_fence">,
    I32EnumAttrCase<"MbarrierFence", 3, "mbarrier_fence">,
    I32EnumAttrCase<"CopyCommit", 4, "copy_commit">,
    I32EnumAttrCase<"CopyWait", 5, "copy_wait">,
    I32EnumAttrCase<"BulkCommit", 6, "bulk_commit">,
    I32EnumAttrCase<"BulkWait", 7, "bulk_wait">,
    I32EnumAttrCase<"ClusterArrive", 8, "cluster_arrive">,
    I32EnumAttrCase<"ClusterWait", 9, "cluster_wait">,
    I32EnumAttrCase<"WgmmaFence", 10, "wgmma_fence">,
    I32EnumAttrCase<"WgmmaCommit", 11, "wgmma_commit">,
    I32EnumAttrCase<"WgmmaWait", 12, "wgmma_wait">]> {
  let cppNamespace = "::kb::kbt";
}

def KBT_ShuffleKind : I32EnumAttr<"ShuffleKind", "which lane a shuffle reads", [
    I32EnumAttrCase<"Butterfly", 0, "butterfly">, I32EnumAttrCase<"Up", 1, "up">,
    I32EnumAttrCase<"Lane", 2, "lane">]> {
  let cppNamespace = "::kb::kbt";
}

def KBT_MbarrierKind : I32EnumAttr<"MbarrierKind", "an action on an mbarrier", [
    I32EnumAttrCase<"Init", 0, "init">, I32EnumAttrCase<"Arrive", 1, "arrive">,
    I32EnumAttrCase<"Expect", 2, "expect">, I32EnumAttrCase<"Wait", 3, "wait">,
    I32EnumAttrCase<"ArriveAt", 4, "arrive_at">,
    I32EnumAttrCase<"WaitCluster", 5, "wait_cluster">]> {
  let cppNamespace = "::kb::kbt";
}

def KBT_MmaType : I32EnumAttr<"MmaType", "the type of the operands", [
    I32EnumAttrCase<"F16", 0, "half">, I32EnumAttrCase<"BF16", 1, "bfloat">,
    I32EnumAttrCase<"TF32", 2, "tensor_float">,
    I32EnumAttrCase<"E4M3", 3, "e4m3">, I32EnumAttrCase<"E5M2", 4, "e5m2">,
    I32EnumAttrCase<"E4M3ByE5M2", 5, "e4m3_by_e5m2">,
    I32EnumAttrCase<"E5M2ByE4M3", 6, "e5m2_by_e4m3">,
    I32EnumAttrCase<"I8", 7, "signed_byte">, I32EnumAttrCase<"F64", 8, "double">]> {
  let cppNamespace = "::kb::kbt";
}

def KBT_Approximation : I32EnumAttr<"Approximation", "a function of the SFU", [
    I32EnumAttrCase<"Exp2", 0, "exp2">, I32EnumAttrCase<"Tanh", 1, "tanh">,
    I32EnumAttrCase<"Reciprocal", 2, "reciprocal">]> {
  let cppNamespace = "::kb::kbt";
}

#endif // KB_DIALECT_KBT_KBTENUMS_TD
