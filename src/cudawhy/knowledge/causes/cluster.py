"""Faults of a job with several processes."""

from cudawhy.knowledge.causes.entry import CauseInfo
from cudawhy.model.cause import Cause
from cudawhy.model.steps import (
    COLAB,
    CONTAINER,
    LINUX,
    POSIX,
    WINDOWS,
    WSL,
    ChangeCode,
    EditFile,
    Inspect,
    OperateNode,
    Rerun,
    SetVariable,
)

SAME_CALLS = ChangeCode(
    "Make every rank call the same collectives: look for code under `if rank == 0`, and for ranks "
    "with different numbers of batches."
)
LONGER_WAIT = ChangeCode(
    "If one rank rightly takes long (saving, evaluating, preparing data), allow for it.",
    'init_process_group("nccl", timeout=datetime.timedelta(hours=2))',
)
CAUSES = (
    CauseInfo(
        Cause.DUPLICATE_GPU,
        "NCCL needs a GPU of its own for each rank.",
        [
            ChangeCode(
                "Give each rank its GPU before init_process_group.",
                'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))',
            ),
            Rerun(
                "Start no more ranks on a node than it has GPUs, and check that CUDA_VISIBLE_DEVICES lists them all."
            ),
        ],
        "Print torch.cuda.current_device() and torch.cuda.device_count() on each rank.",
        "two ranks may share one GPU",
    ),
    CauseInfo(
        Cause.COLLECTIVE_TIMEOUT,
        "Some ranks waited for one that never came. The ranks that print the timeout are the victims.",
        [
            SAME_CALLS,
            LONGER_WAIT,
            SetVariable(
                "If it hangs at the very first collective, try without peer-to-peer transfers.",
                variables={"NCCL_P2P_DISABLE": "1"},
                on=POSIX,
            ),
        ],
        "Rerun with TORCH_DISTRIBUTED_DEBUG=DETAIL, which names ranks whose collectives differ.",
        "some rank may never have reached the collective",
    ),
    CauseInfo(
        Cause.NETWORK_FAILURE,
        "The ranks cannot talk to each other: a wrong interface or address, a firewall, or a bad link.",
        [
            SetVariable(
                "Name the interface that joins the nodes (see `ip -br addr`), in place of eth0 here.",
                variables={"NCCL_SOCKET_IFNAME": "eth0", "GLOO_SOCKET_IFNAME": "eth0"},
                on=POSIX,
            ),
            Inspect(
                "Check that MASTER_ADDR is reachable from every node, and that no firewall stands between "
                "them: NCCL uses random ports too."
            ),
            Rerun("Start the containers with --network host.", on=CONTAINER),
        ],
        "Rerun with NCCL_DEBUG=INFO, which prints the interface that each rank chose.",
        "the network between the ranks may have failed",
    ),
    CauseInfo(
        Cause.SHARED_MEMORY_TOO_SMALL,
        "NCCL and DataLoader workers pass data through /dev/shm, which Docker limits to 64 MB by default.",
        [
            Rerun(
                "Start the container with more. In Kubernetes, mount an emptyDir with medium: Memory at /dev/shm.",
                "docker run --gpus all --shm-size=16g IMAGE",
                on=CONTAINER + LINUX,
            ),
            OperateNode(
                "Outside a container, enlarge it in place.", "sudo mount -o remount,size=16G /dev/shm", on=LINUX + WSL
            ),
            ChangeCode("Without root: lower num_workers, or set NCCL_SHM_DISABLE=1."),
        ],
        "Run `df -h /dev/shm` where the job runs.",
        "/dev/shm may be full",
    ),
    CauseInfo(
        Cause.HOST_OUT_OF_MEMORY,
        "The machine's RAM, or the job's share of it, ran out. The GPU's memory is not the problem.",
        [
            ChangeCode("Use less: fewer DataLoader workers, and no whole data set or model copy in each rank."),
            Rerun("Or ask for more, with --mem under Slurm.", on=LINUX),
            Rerun("Or raise the container's memory limit.", on=CONTAINER),
            OperateNode("Or enlarge the paging file.", on=WINDOWS, root=True),
            EditFile(r"Or raise memory= in %UserProfile%\.wslconfig, and run `wsl --shutdown`.", on=WSL),
            Rerun("Or choose a High-RAM runtime.", on=COLAB),
        ],
        "Run `sudo dmesg -T | cudawhy` on that node, or `sacct -j JOB -o State,MaxRSS` under Slurm.",
        "the host's RAM may have run out",
    ),
    CauseInfo(
        Cause.NODE_LOST,
        "A whole node died, hangs or does not answer, with no evidence yet of why. Your program is seldom at fault.",
        [
            Rerun("Run the job again on other nodes, from its last checkpoint."),
            Inspect(
                "If the node has restarted, read the kernel's last words from before that. Run this there.",
                "sudo journalctl -k -b -1 | cudawhy",
                on=LINUX + CONTAINER,
            ),
            Inspect("If it is still down, check its power and network, or ask the provider whether it was pre-empted."),
        ],
        "Ask the scheduler why it lost the node: `sinfo -R`, `kubectl describe node NODE` or `ray status -v`.",
        "a node may have gone down",
    ),
)
