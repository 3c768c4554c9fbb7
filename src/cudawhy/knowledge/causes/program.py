"""Faults in the user's code or data."""

from cudawhy.knowledge.causes.entry import CauseInfo
from cudawhy.model.cause import Cause
from cudawhy.model.steps import COLAB, LINUX, Advice, ChangeCode, Inspect, PrintValue, Rerun

SMALLER_BATCH = ChangeCode(
    "Lower the batch size, sequence length or image size. Gradient accumulation keeps the effective batch."
)
LOOK_FOR_OTHERS = Inspect("See whether another process holds memory.", "nvidia-smi")
COUNT_THE_GPUS = Inspect(
    "Count the GPUs that the process sees. They are numbered from 0, also under CUDA_VISIBLE_DEVICES=2,3.",
    'python -c "import torch; print(torch.cuda.device_count())"',
)
CAUSES = (
    CauseInfo(
        Cause.LABEL_OUT_OF_RANGE,
        "A loss got a class label below 0 or past the last class, or binary cross-entropy got a value outside 0..1.",
        [
            PrintValue(
                "Labels must run from 0 to classes - 1. Compare them with the last layer's size just before the loss:",
                "print(labels.min().item(), labels.max().item(), logits.shape[1])",
            ),
            ChangeCode(
                "If they start at 1, subtract 1. If 255 or -1 marks 'no label', pass it to the loss as "
                "ignore_index. If there are more classes than outputs, widen the last layer."
            ),
        ],
        "Run the same batch on the CPU, where the error names the label.",
        "a label may be outside the range of classes",
    ),
    CauseInfo(
        Cause.EMBEDDING_INDEX_OUT_OF_RANGE,
        "A token or position id has no row in the embedding table.",
        [
            PrintValue(
                "Ids must run from 0 to rows - 1. Compare them with the table:",
                "print(ids.min().item(), ids.max().item(), ids.shape, embedding.num_embeddings)",
            ),
            ChangeCode(
                "If you added tokens (a pad token too), grow the table.",
                "model.resize_token_embeddings(len(tokenizer))",
            ),
            ChangeCode(
                "If the sequence is longer than the model's position table, tokenize with truncation=True and "
                "a max_length."
            ),
        ],
        "Run the same batch on the CPU, where the traceback ends at the lookup that fails.",
        "a token or position id may be outside an embedding table",
    ),
    CauseInfo(
        Cause.INDEX_OUT_OF_BOUNDS,
        "Indexing, gather, scatter or index_select got an index that the tensor does not have.",
        [
            PrintValue(
                "Compare the index with the dimension that it selects from:",
                "print(index.min().item(), index.max().item(), tensor.shape)",
            ),
            ChangeCode(
                "Look for ids that start at 1, padding values such as -100 used as indices, and class ids "
                "above the configured class count."
            ),
        ],
        "Run the same batch on the CPU, where the error names the index and the size.",
        "an index may be outside a tensor",
    ),
    CauseInfo(
        Cause.INVALID_PROBABILITY,
        "Sampling needs finite, non-negative probabilities with a sum above zero, and got others.",
        [
            PrintValue("See whether the model's output is already broken:", "print(torch.isfinite(logits).all())"),
            ChangeCode(
                "If it is, float16 has probably overflowed or training has diverged: "
                "use bfloat16 or float32, and check any quantised weights."
            ),
            ChangeCode("If not, check that the temperature is above 0 and that no row is masked whole."),
        ],
        "Print the probabilities just before sampling.",
        "sampling may have got NaN or negative probabilities",
    ),
    CauseInfo(
        Cause.SHAPE_MISMATCH,
        "The tensors' shapes do not fit the operation or each other.",
        [
            PrintValue(
                "Print the operands' shapes at the failing line, and follow the wrong one back to where it is made.",
                "print(a.shape, b.shape)",
            ),
            Advice(
                "Common sources: a missing batch dimension, a smaller last batch, or a layer sized for another input."
            ),
        ],
        "Run the same batch on the CPU, where the error gives both shapes.",
        "an operand may have the wrong shape",
    ),
    CauseInfo(
        Cause.DTYPE_MISMATCH,
        "The tensors' number types do not fit the operation or each other.",
        [
            ChangeCode("Convert the input to the type of the weights.", "x = x.to(next(model.parameters()).dtype)"),
            ChangeCode("Class labels and indices must be .long(). NumPy arrays arrive as float64, and need .float()."),
            ChangeCode("For mixed precision keep the model in float32, and run it under torch.autocast."),
        ],
        "Print each operand's dtype at the failing line.",
        "an operand may have the wrong dtype",
    ),
    CauseInfo(
        Cause.DEVICE_MISMATCH,
        "One operation got tensors from different devices, such as the CPU and a GPU.",
        [
            ChangeCode(
                "Move the model and every input to one device. A tensor's .to() returns a copy, so assign it.",
                "model.to(device); x = x.to(device)",
            ),
            ChangeCode(
                "Make tensors inside forward() with device=x.device. "
                "Keep layers in nn.ModuleList and constants in register_buffer, or .to() misses them."
            ),
        ],
        "Print each operand's .device at the failing line.",
        "a kernel may have been given a tensor on another device",
    ),
    CauseInfo(
        Cause.TENSOR_TOO_LARGE,
        "Many kernels count with 32 bits: they fail past 2**31 - 1 elements, or past 65,535 in some dimensions.",
        [
            ChangeCode(
                "Compute it in pieces: a smaller batch, or chunks of the large dimension. "
                "More GPU memory does not help.",
                "out = torch.cat([layer(part) for part in x.chunk(8)])",
            ),
            ChangeCode(
                "If the summed dimension of a matrix product is the large one, split both operands along it "
                "and add the partial products."
            ),
            ChangeCode("If you did not expect that size, look for a flatten or a broadcast that went wrong."),
        ],
        "Print x.shape and x.numel() for each operand at the failing line.",
        "an operand may be too large for the kernel (2**31 - 1 elements, or 65,535 in a grid dimension)",
    ),
    CauseInfo(
        Cause.EMPTY_TENSOR,
        "A tensor with no elements reached an operation that needs some.",
        [
            ChangeCode(
                "Find what left it empty (a filter, a crop, a sample with no objects), and skip that case.",
                "if x.numel() == 0: continue",
            )
        ],
        "Print the operands' shapes at the failing line, and look for a 0.",
        "a tensor may be empty",
    ),
    CauseInfo(
        Cause.DEVICE_INDEX_INVALID,
        "The program or its launcher asks for a GPU number that the process does not have.",
        [
            COUNT_THE_GPUS,
            ChangeCode(
                "Lower any cuda:N or device id to fit, start no more processes on a node than it has GPUs, and "
                "select by LOCAL_RANK, not RANK."
            ),
            ChangeCode("There is one GPU: use cuda:0.", on=COLAB),
        ],
        "Run `nvidia-smi -L` on that node. If all its GPUs are listed, the number is the program's fault; "
        "if one is missing, the node's.",
        "the program or launcher may ask for a cuda:N past the last GPU",
    ),
    CauseInfo(
        Cause.FORK_AFTER_CUDA_INIT,
        "A process made by fork cannot use CUDA once its parent has.",
        [
            ChangeCode(
                "In a Dataset or collate function, return CPU tensors and move them in the training loop, or "
                "set num_workers=0."
            ),
            ChangeCode(
                "For processes of your own, start them with spawn, under `if __name__ == '__main__':`.",
                'torch.multiprocessing.set_start_method("spawn")',
            ),
            Rerun("Restart the session, and touch CUDA only inside the function that you launch.", on=COLAB),
        ],
        "Rerun with num_workers=0, or without multiprocessing.",
        "a forked process may be using its parent's CUDA",
    ),
    CauseInfo(
        Cause.OUT_OF_MEMORY,
        "The GPU's own memory is full.",
        [
            LOOK_FOR_OTHERS,
            SMALLER_BATCH,
            ChangeCode(
                "Evaluate under torch.no_grad(), log loss.item() and not loss, and try autocast or gradient "
                "checkpointing."
            ),
            Rerun("Restart the session to free what earlier cells still hold.", on=COLAB),
        ],
        "Retry with a batch of 1 while you watch nvidia-smi.",
        "the GPU's memory may be full",
    ),
    CauseInfo(
        Cause.KERNEL_MEMORY_FAULT,
        "A kernel touched memory that is not its own. The error often shows at a later, innocent line.",
        [
            Inspect("Find the kernel that does it.", "compute-sanitizer python YOUR_SCRIPT.py"),
            ChangeCode(
                "If it is an extension's or a Triton kernel, check that its inputs are contiguous, on the "
                "current GPU and in range, then update or rebuild it."
            ),
            Inspect("If it happens on one GPU only, whatever the program, test that GPU.", "dcgmi diag -r 3", on=LINUX),
        ],
        "Rerun with CUDA_LAUNCH_BLOCKING=1, so that the traceback ends at the kernel at fault.",
        "a kernel may have touched an illegal address",
    ),
)
