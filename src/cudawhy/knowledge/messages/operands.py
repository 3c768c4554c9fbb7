"""Operands that do not fit an operation, or the GPU's memory."""

from cudawhy.knowledge.messages.entry import Message, Role
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.steps import ChangeCode, Inspect, Rerun

MESSAGES = (
    Message(
        "torch-out-of-memory",
        Role.FAULT,
        [Cause.OUT_OF_MEMORY],
        "the GPU's memory ran out",
        [
            r"out of memory\. tried to allocate (?P<wanted>[\d.]+ (?:[kmgt]ib|bytes))"
            r"(?:.{0,30}?total capac\w{2,3} of (?P<total>[\d.]+ [mg]ib) of which (?P<free>[\d.]+ (?:[kmg]ib|bytes)) "
            r"is free(?:.{0,1200}?allocated memory (?P<allocated>[\d.]+ (?:[kmg]ib|bytes)) is allocated by "
            r"pytorch.{0,200}?and (?P<spare>[\d.]+ (?:[kmg]ib|bytes)) is reserved)?"
            r"|.{0,10}?; (?P<old_total>[\d.]+ [mg]ib) total capacity; (?P<old_allocated>[\d.]+ (?:[kmg]ib|bytes)) "
            r"already allocated; (?P<old_free>[\d.]+ (?:[kmg]ib|bytes)) free"
            r"(?:.{0,20}?; (?P<reserved>[\d.]+ (?:[kmg]ib|bytes)) (?:reserved|cached))?)?"
        ],
        "torch-source torch-old",
    ),
    Message(
        "out-of-memory",
        Role.FAULT,
        [Cause.OUT_OF_MEMORY],
        "the GPU's memory ran out",
        [
            r"cuda out of memory",
            r"(torch|cuda|memory)\.outofmemoryerror",
            r"allocation on device.{0,20}?would exceed allowed memory",
            r"failed to cuda (calloc|malloc)",
            r"error out of memory at line",
            r"resource_exhausted: out of memory",
            r"oom when allocating tensor",
            r"out of memory allocating [\d,]+ bytes \(allocated so far",
        ],
        "torch-source nccl bitsandbytes tensorflow cupy cudart-13.5 cuda-h-13.5 cudnn9-h",
        codes=[
            "cudaErrorMemoryAllocation",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        ],
    ),
    Message(
        "workspace-allocation",
        Role.SYMPTOM,
        [Cause.OUT_OF_MEMORY],
        "a CUDA library could not allocate its workspace",
        [r"nvml_success == r internal assert failed"],
        "torch-new cudnn9-h cudnn8-h cufft-h cusolver-h curand-h",
        codes=[
            "CUDNN_STATUS_ALLOC_FAILED",
            "CUFFT_ALLOC_FAILED",
            "CUSOLVER_STATUS_ALLOC_FAILED",
            "CURAND_STATUS_ALLOCATION_FAILED",
        ],
        confidence=Confidence.LIKELY,
    ),
    Message(
        "kv-cache",
        Role.FAULT,
        [Cause.OUT_OF_MEMORY],
        "the model leaves too little GPU memory for its key-value cache",
        [
            r"no available memory for the cache blocks",
            r"larger than the available kv cache memory",
            r"maximum number of tokens that can be stored in kv cache",
            r"not enough memory\. please try to increase --mem-fraction",
        ],
        "vllm sglang",
        fix=[
            Inspect("See what else holds memory on the GPU, and stop it.", "nvidia-smi"),
            Rerun(
                "Lower --max-model-len, fit --gpu-memory-utilization to what is free, or spread the model with "
                "--tensor-parallel-size."
            ),
        ],
    ),
    Message(
        "memory-taken",
        Role.FAULT,
        [Cause.OUT_OF_MEMORY],
        "other processes had taken GPU memory before vLLM started",
        [
            r"\((?P<left>[\d.]+)/(?P<capacity>[\d.]+) gib\) on startup is less than desired gpu memory utilization",
            r"less than desired gpu memory utilization",
        ],
        "vllm",
        fix=[Inspect("Find them, and stop them. Or lower --gpu-memory-utilization to what is free.", "nvidia-smi")],
    ),
    Message(
        "too-large",
        Role.FAULT,
        [Cause.TENSOR_TOO_LARGE],
        "a tensor is larger than the kernel can address (2**31 - 1)",
        [
            r"must be non-negative and less than (2147483647|int_max) but got (?P<size>\d+)",
            r"(with|have) less than int_max elements",
            r"more than int_max elements",
            r"must fit into 32-bit index math",
            r"expected canuse32bitindexmath",
            r"(can_use_32bit_indexing|canuse32bitindexmath).{0,60}?(internal assert|to be true)",
            r"numel\(\) <=? std::numeric_limits<int(32_t)?>::max\(\)",
            r"tensor too large or too many",
            r"(input|output|weight) tensor is too large",
            r"only supports m, n, k, lda, ldb, ldc",
            r"is too large for the channels_last cuda kernel launch",
            r"batch size exceeds \(?65535",
            r"runtimeerror: integer out of range",
        ],
        "torch-source torch-new torch-old",
        detail="a dimension of {size} is past the 2**31 - 1 that cuBLAS can address",
    ),
    Message(
        "size-overflow",
        Role.SYMPTOM,
        [Cause.TENSOR_TOO_LARGE, Cause.EXTENSION_ARCH_MISMATCH],
        "a tensor's size does not fit in 64 bits, so it was computed from garbage",
        [r"numel: integer multiplication overflow", r"storage size calculation overflowed"],
        "torch-source",
        next="Print the sizes at the failing line. If an extension's kernel gave them, it may never have run: "
        "rebuild it for this card.",
    ),
    Message(
        "empty",
        Role.FAULT,
        [Cause.EMPTY_TENSOR],
        "an operation that needs elements got a tensor with none",
        [
            r"cuda kernel launch blocks must be positive",
            r"cannot reshape tensor of 0 elements",
            r"expected reduction dim to be specified for input\.numel\(\) == 0",
            r"expected reduction dim -?\d+ to have non-zero size",
            r"on tensor with no elements because the operation",
            r"operation does not have an identity",
            r"non-empty \dd (or|\(batch|data|input)",
            r"expected a non-empty list of tensors",
            r"expects a non-empty tensorlist",
        ],
        "torch-source torch-old",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "weights-elsewhere",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "the input and the layer's weights are on different devices; the types themselves agree",
        [
            r"input type \((torch\.cuda\.|cuda)\w+\) and (weight|bias) type \((torch\.(?!cuda)|cpu)\w+\)",
            r"input type \((torch\.(?!cuda)|cpu)\w+\) and (weight|bias) type \((torch\.cuda\.|cuda)\w+\)",
            r"expected (object of )?type (variable\[)?torch\.cuda\.(?P<dtype>\w+)\]? but (found|got) "
            r"(type )?(variable\[)?torch\.(?!cuda)",
            r"expected (object of )?type (variable\[)?torch\.(?!cuda)\w+\]? but (found|got) "
            r"(type )?(variable\[)?torch\.cuda",
        ],
        "torch-source report-0.3-types report-0.4-types",
    ),
    Message(
        "two-devices",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "the operands are on different devices",
        [
            r"found at least two devices, (?P<one>cuda:\d+|cpu|meta) and (?P<other>cuda:\d+|cpu|meta)",
            r"to be on the same device",
            r"must be on the same device",
            r"tensors are not (at|on) the same device",
            r"expected object of (backend|device type) (cuda|cpu) but got",
            r"expected (?:backend|device) (cuda:\d+|cuda|cpu) (?:and dtype \w{3,8}? )?but got "
            r"(?:backend|device) (?!\1(?!\d))",
            r"must have its parameters and buffers on device",
            r"indices should be either on cpu or on the same device",
            r"arguments are located on different gpus",
            r"to have the same device as tensor for",
            r"is on cpu, but expected (it|them) to be on gpu",
            r"tensor on device \w{3,4}(:\d+)? is not on the expected device",
            r"cannot be accessed from triton \(cpu tensor",
            r"all input tensors need to be on the same gpu",
            r"expected both inputs to be on same device",
            r"tensors must be cuda and dense",
            r"no backend type associated with device type cpu",
            r"unhandled faketensor device propagation",
            r"attempted to set the storage of a tensor on device",
        ],
        "torch-source torch-new torch-old triton bitsandbytes report-1.1-backends",
        detail="one operand is on {one} and another on {other}",
    ),
    Message(
        "needs-gpu-tensor",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "an operation that works on the GPU alone got a CPU tensor",
        [
            r"error: .{0,60}?must be a cuda tensor",
            r"error: .{0,40}?must be on cuda",
            r"expected \w+\.is_cuda\(\) to be true",
        ],
        "torch-source flash-attention torchvision",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "gpu-tensor-to-numpy",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "NumPy was given a tensor that is on the GPU",
        [r"can't convert cuda(:\d+ device type)? tensor to numpy"],
        "torch-source torch-old",
        fix=[ChangeCode("Copy it to the CPU first.", "array = tensor.detach().cpu().numpy()")],
    ),
    Message(
        "lengths-on-gpu",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "lengths or split points must stay on the CPU, even when the data is on the GPU",
        [r"argument should be a 1d cpu int64 tensor", r"tensor_indices_or_sections to be on cpu"],
        "torch-source",
        fix=[ChangeCode("Pass them from the CPU.", "lengths = lengths.cpu()")],
    ),
    Message(
        "pinning-gpu-tensor",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "pin_memory was given a tensor that is already on the GPU",
        [r"cannot pin 'torch\.cuda\.\w+' only dense cpu"],
        "torch-source",
        fix=[ChangeCode("Keep the data set on the CPU and move each batch in the loop, or set pin_memory=False.")],
    ),
    Message(
        "generator-elsewhere",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH],
        "the random number generator is for another device than the tensor",
        [r"expected a '(?P<device>cuda|cpu)' device type for generator"],
        "torch-source",
        detail="the call needs a random number generator for {device}, and got another",
        fix=[
            ChangeCode("Make the generator for the tensor's device.", "generator = torch.Generator(device=device)"),
            ChangeCode("If it is a DataLoader's, stop making cuda the default device, or pass it such a generator."),
        ],
    ),
    Message(
        "random-state",
        Role.FAULT,
        [Cause.DEVICE_MISMATCH, Cause.DTYPE_MISMATCH],
        "a saved random state is no longer a CPU byte tensor, as after torch.load(map_location='cuda')",
        [r"rng state must be a torch\.bytetensor"],
        "torch-source",
        fix=[ChangeCode("Bring it back before you restore it.", "torch.set_rng_state(state.cpu())")],
        next="Print the state's device and dtype.",
    ),
    Message(
        "bce-under-autocast",
        Role.FAULT,
        [Cause.DTYPE_MISMATCH],
        "BCELoss cannot run under autocast",
        [r"are unsafe to autocast"],
        "torch-source",
        fix=[ChangeCode("Take the sigmoid out of the model, and use the loss that has it.", "nn.BCEWithLogitsLoss()")],
    ),
    Message(
        "half-on-cpu",
        Role.FAULT,
        [Cause.DTYPE_MISMATCH, Cause.CPU_ONLY_BUILD],
        "a float16 operation ran on the CPU, which has no kernel for it",
        [r"(cpu_?|layernormkernelimpl)\" not implemented for 'half'"],
        "torch-source",
        confidence=Confidence.LIKELY,
        fix=[ChangeCode("Move the model to the GPU, or load it in float32.", "model = model.float()")],
        next="If the job was meant for the GPU, see whether torch.cuda.is_available() is True.",
    ),
    Message(
        "integer-product",
        Role.FAULT,
        [Cause.DTYPE_MISMATCH],
        "CUDA has no matrix product for integers",
        [r"addmm_cuda\" not implemented for '(long|int|short|byte|char)"],
        "torch-source",
        fix=[
            ChangeCode("Multiply in floating point. float64 is exact up to 2**53.", "result = a.double() @ b.double()")
        ],
    ),
    Message(
        "no-kernel-for-dtype",
        Role.FAULT,
        [Cause.DTYPE_MISMATCH],
        "the operation has no kernel for this dtype",
        [
            r"\" not implemented for "
            r"'(?P<dtype>half|bfloat16|float8_e\dm\d|float|double|long|int|short|byte|char|bool|complex\w{4,6}"
            r"|uint\d+)"
        ],
        "torch-source",
        confidence=Confidence.LIKELY,
        detail="the operation has no kernel for {dtype} tensors",
    ),
    Message(
        "two-dtypes",
        Role.FAULT,
        [Cause.DTYPE_MISMATCH],
        "the operands' dtypes do not fit",
        [
            r"input type \((?P<one>[\w.:]+)\) and (?:weight|bias) type \((?P<other>[\w.:]+)\) should be the same",
            r"expected scalar type \w+ but (found|got)",
            r"expected object of scalar type",
            r"(must|to) have the same dtype",
            r"found dtype \w+ but expected",
            r"expected dtype \w+ (but got|for)",
            r"to have (one of the following )?scalar types?",
            r"result type \w+ can't be cast to the desired output type",
            r"expected (?:object of )?type (?:variable\[)?(torch\.cuda\.|torch\.)\w+\]? but (?:found|got) (?:type "
            r")?(?:variable\[)?(?=\1(?!cuda))",
            r"index put requires the source and destination dtypes match",
            r"tensors used as indices must be long",
            r"flashattention only supports? fp16 and bf16",
            r"attempting to unscale fp16 gradients",
            r"expected self\.dtype to be equal to src\.dtype",
            r"to have the same type as tensor for",
            r"one_hot is only applicable to index tensor",
            r"got unsupported scalartype",
            r"masked_fill_? only supports boolean masks",
            r"expected floating point type for target with class prob",
            r"input must have the type torch\.\w+, got type",
            r"expected attn_mask dtype to be bool",
            r"mixed dtype \(cpu\): expect",
            r"both operands must be same dtype",
            r"expected (?:backend|device) (cuda:\d+|cuda|cpu) and dtype \w{3,8}? but got "
            r"(?:backend|device) (?=\1 and dtype)",
            r"expected target dtype to be",
        ],
        "torch-source torch-new triton flash-attention report-0.4-types report-1.2-dtypes",
        detail="the input is {one} and the layer's weights are {other}",
    ),
    Message(
        "product-shapes",
        Role.FAULT,
        [Cause.SHAPE_MISMATCH],
        "the two matrices of a product do not fit",
        [
            r"shapes cannot be multiplied \((?P<rows>\d+)x(?P<width>\d+) and (?P<wanted>\d+)x\d+",
            r"size mismatch, m1: \[(?P<rows>\d+) x (?P<width>\d+)\], m2: \[(?P<wanted>\d+)",
            r"shapes cannot be multiplied",
            r"mat1 dim 1 must match mat2 dim 0",
        ],
        "torch-source torch-old",
        detail="rows of {width} values reach a layer or matrix that takes {wanted}",
        fix=[
            ChangeCode(
                "Make the Linear layer's in_features equal to the last dimension of its input. "
                "After a convolution, that number changes with the image size."
            ),
            ChangeCode("If the input still has spatial dimensions, flatten it first.", "x = torch.flatten(x, 1)"),
        ],
    ),
    Message(
        "channels",
        Role.FAULT,
        [Cause.SHAPE_MISMATCH],
        "a convolution got the wrong number of channels",
        [r"to have (?P<wanted>\d+) channels, but got (?P<got>\d+)", r"given groups=\d+, weight"],
        "torch-source",
        detail="a convolution takes {wanted} channels and got {got}",
        fix=[
            ChangeCode(
                "Convolutions take [batch, channels, height, width]. If the channels come last, move them.",
                "x = x.permute(0, 3, 1, 2)",
            ),
            ChangeCode("Otherwise set the layer's in_channels to match, or convert grey and RGBA images to RGB."),
        ],
    ),
    Message(
        "checkpoint-shapes",
        Role.FAULT,
        [Cause.SHAPE_MISMATCH],
        "the checkpoint was saved from a model with other layer sizes",
        [r"copying a param (with shape|of) torch\.size", r"trying to set a tensor of shape"],
        "torch-source accelerate",
        confidence=Confidence.LIKELY,
        fix=[
            ChangeCode(
                "Build the model with the configuration that the checkpoint was trained with, or drop those keys and "
                "load with strict=False."
            )
        ],
    ),
    Message(
        "shapes",
        Role.FAULT,
        [Cause.SHAPE_MISMATCH],
        "the operands' shapes do not fit the operation",
        [
            r"but expected shape compatible with",
            r"must match the size of tensor b",
            r"expanded size of the tensor \(-?\d+\) must match",
            r"sizes of tensors must match",
            r"is invalid for input (of size|with)",
            r"expected input batch_size \(\d+\) to match target",
            r"expected \d-dimensional input for",
            r"expected \dd \(unbatched\) or \dd",
            r"expected \dd (or \dd )?input \(got \d",
            r"expects each tensor to be equal size",
            r"(target size|using a target size) \(torch\.size\([^)]*\)\) (must be the same as input size|that is "
            r"different to the input size \(torch\.size\([^)]*\)\) is deprecated)",
            r"expected target size [\[(]",
            r"1d target tensor expected",
            r"multi-target not supported",
            r"only batches of spatial targets supported",
            r"input and target (batch or spatial sizes|shapes) (don't|do not) match",
            r"running_mean should contain \d+ elements",
            r"given normalized_shape=",
            r"input\.size\(-1\) must be equal to input_size",
            r"expected hidden(\[\d\])? size",
            r"the shape of the mask \[",
            r"shape mismatch: (value tensor|indexing tensors)",
            r"doesn't match the broadcast shape",
            r"expected size for first two dimensions of batch2",
            r"einsum\(\): (the number of subscripts|operands do not broadcast|subscript)",
            r"tensors must have same number of dimensions",
            r"kernel size can't be greater than actual input size",
            r"output size is too small",
            r"dimension out of range \(expected to be in range",
            r"error: size mismatch(,(?! m1: \[\d+ x \d+\], m2)| \(got| at)",
            r"inconsistent tensor size",
            r"number of dims don't match in permute",
            r"number of dimensions in the tensor input does not match",
            r"weight tensor should be defined either for all",
            r"expected more than 1 value per channel",
            r"was expecting embedding dimension of",
            r"shape of the \dd attn_mask is",
            r"too many indices for tensor of dimension",
            r"(mat[12]|self|batch[12]) must be a (matrix|3d tensor)",
            r"target and input must have the same number of elements",
            r"index tensor must have the same number of dimensions",
        ],
        "torch-source torch-new torch-old",
    ),
    # torch has hundreds of such checks. These catch the wordings that are not listed above.
    Message(
        "other-devices",
        Role.SYMPTOM,
        [Cause.DEVICE_MISMATCH],
        "the operands seem to be on different devices",
        [
            r"runtimeerror: .{0,120}?(same device|different devices|device mismatch"
            r"|but got a cpu tensor|to be on (cuda|gpu))"
        ],
        "torch-source",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "other-dtypes",
        Role.SYMPTOM,
        [Cause.DTYPE_MISMATCH],
        "the operands' dtypes do not seem to fit",
        [
            r"runtimeerror: .{0,120}?(same (scalar |tensor )?d?type|dtype mismatch|must (have|match) dtype"
            r"|dtypes? (must|should) |(invalid|unsupported|unexpected) dtype)"
        ],
        "torch-source",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "other-shapes",
        Role.SYMPTOM,
        [Cause.SHAPE_MISMATCH],
        "the operands' shapes do not seem to fit",
        [
            r"runtimeerror: .{0,120}?(same (size|shape|batch size|number of (elements|dim))"
            r"|(size|shape|dimension|dim)s? (mismatch|must match|should match|do not match|does not match)"
            r"|must have shape|expected \d-?d tensor|(be|not) broadcast)"
        ],
        "torch-source",
        confidence=Confidence.LIKELY,
    ),
)
