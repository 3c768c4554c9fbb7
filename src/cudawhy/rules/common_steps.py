"""The steps that several causes share."""

from cudawhy.model.steps import COLAB, POSIX, WINDOWS, KernelLogAdvice, Rerun

ASK_COMPAT = 'cudawhy compat --gpu "NAME"'
PRINTS_IT = "This prints the command, given your card's name as `nvidia-smi -L` shows it:"
ON_HOST = POSIX + WINDOWS
NEW_RUNTIME = Rerun("Choose Runtime > Disconnect and delete runtime, to get another machine.", on=COLAB)
KERNEL_LOG = KernelLogAdvice("Run `sudo dmesg -T | cudawhy` on that machine before it reboots.")
GPU_RESET = "sudo nvidia-smi --gpu-reset"


LOOK_AT_THE_MACHINE = (
    "Run `cudawhy check` in the job's environment, or pass the output of `python -m torch.utils.collect_env` with "
    "this log."
)
CHECK_THERE = "Run `cudawhy check` on the machine that has the card: its trial decides."
