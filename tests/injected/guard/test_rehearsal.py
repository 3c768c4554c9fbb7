"""Programs for CUDA on the CPU. With a GPU, the same statements are held against the real thing."""

import copy
import io
import textwrap
import threading

import pytest

from tests.support.guarding import GPU_PLACES, guard_for, stopped, torch

import cudawhy

np = pytest.importorskip("numpy")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
PRELUDE = "g, c = torch.ones(3, device='cuda'), torch.ones(3); gi, ci = g.long(), c.long()\n"


def last_value(source):
    *statements, last = (PRELUDE + textwrap.dedent(source).strip()).splitlines()
    names = {**globals(), "copy": copy}
    exec("\n".join(statements), names)
    return eval(last, names)


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.device = x.device
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        assert gradient.device == ctx.device
        return gradient * torch.full((3,), 2.0, device=ctx.device)


ON_THE_GPU = [
    "c.cuda()",
    "c.cuda(0, non_blocking=True)",
    "c.to('cuda')",
    "c.to(0)",
    "c.to(torch.device(0), torch.float64)",
    "c.to(device='cuda:0', dtype=torch.half)",
    "c.to(g)",
    "c.type_as(gi)",
    "c.type(torch.cuda.LongTensor)",
    "c.type('torch.cuda.FloatTensor')",
    "c.pin_memory().cuda()",
    "g.to(torch.float64)",
    "g.type(torch.int32)",
    "g.half().T.contiguous()[1:].data.detach()",
    "g * torch.tensor(2.0)",
    "torch.tensor(2.0) * g.sum()",
    "g[ci]",
    "g[c > 0]",
    "g[[0, 1]]",
    "g.new_zeros(2)",
    "g.new(2)",
    "g.new_tensor(c)",
    "g.copy_(c)",
    "g.view_as(c)",
    "g.view(torch.tensor([3]))",
    "torch.nested.nested_tensor([g, g[:2]], layout=torch.jagged, device='cuda').sin().values() + g.sum()",
    "g[gi] = torch.tensor([4.0]); g[:] = c\ng",
    "g.max(0).indices",
    "g.to_sparse().to_dense()",
    "torch.zeros_like(g)",
    "torch.zeros_like(c, device='cuda')",
    "torch.tensor(g)",
    "torch.tensor([1], device=g.device)",
    "torch.as_tensor(np.ones(2), device='cuda')",
    "torch.as_tensor(c, device='cuda')",
    "torch.from_numpy(np.ones(2)).cuda()",
    "torch.cuda.FloatTensor(2, 3)",
    "torch.cuda.LongTensor([1])",
    "torch.randn(2, device='cuda', generator=torch.Generator('cuda').manual_seed(1))",
    "torch.distributions.Normal(g, 1.0).sample((2,))",
    "torch.vmap(lambda row: row + torch.ones((), device=row.device))(g)",
    "torch.jit.script(nn.ReLU())(g) + g",
    "copy.deepcopy(g)",
    "copy.deepcopy(nn.Linear(2, 2).cuda()).weight",
    "reloaded(g)",
    "reloaded(c, map_location='cuda')",
    "reloaded(c, map_location=lambda storage, _: storage.cuda(0))",
    "nn.Linear(3, 2, device='cuda')(g)",
    "nn.Linear(3, 2).to(g)(g)",
    "nn.LazyLinear(2).cuda()(g)",
    "nn.BatchNorm1d(3).to(0).running_mean",
    "nn.Linear(3, 2, device='meta').to_empty(device='cuda').bias",
    "m = nn.Linear(3, 2).cuda(); m.load_state_dict(nn.Linear(3, 2).state_dict())\nm.weight",
    "with torch.device('cuda'): m = nn.Linear(3, 2)\nm(g)",
    "packed = nn.utils.rnn.pack_padded_sequence(g.view(1, 3, 1), ci, enforce_sorted=False)\n"
    "nn.utils.rnn.pad_packed_sequence(nn.LSTM(1, 2).cuda()(packed)[0])[0]",
    "m = nn.MultiheadAttention(3, 1).cuda(); x = g[None]\n"
    "m(x, x, x, attn_mask=torch.zeros(1, 1), is_causal=True, need_weights=False)[0]",
    "q = torch.ones(1, 1, 8, 8).half().cuda(); a = torch.nn.attention\n"
    "with a.sdpa_kernel(a.SDPBackend.EFFICIENT_ATTENTION): y = F.scaled_dot_product_attention(q, q, q)\ny",
    "from torch.nn.attention.bias import causal_lower_right; q = torch.ones(1, 1, 8, 8).half().cuda()\n"
    "F.scaled_dot_product_attention(q[:, :, :4], q, q, attn_mask=causal_lower_right(4, 8))",
    "m = torch.jit.script(nn.Linear(3, 2)).cuda()\n"
    "with torch.autocast('cuda'): y = [m(g.half()) for _ in range(4)]\ny[3].sum().backward()\nm.weight.grad",
    "F.avg_pool3d(g.half().view(1, 1, 1, 3), 1)",
    "f = io.BytesIO(); torch.jit.save(torch.jit.script(nn.Linear(3, 2)), f); f.seek(0)\ntorch.jit.load(f, 'cuda')(g)",
    "torch.export.export(nn.Linear(3, 2).cuda(), (g,)).module()(g)",
    "with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]): y = g + 1\ny",
    "torch.rand(1, device='cuda', generator=torch.cuda.default_generators[0])",
    "F.ctc_loss(g.view(1, 1, 3), ci[:1], ci[:1], ci[:1])",
    "g.requires_grad_(); Twice.apply(g).sum().backward()\ng.grad",
    "m = nn.Linear(3, 3).cuda(); seen = []; m.register_full_backward_hook(lambda _, i, o: seen.append(o[0]))\n"
    "m(g).exp().sum().backward()\nseen[0] + g",
    "torch.autograd.grad(g.requires_grad_().sum(), g)[0]",
    "g.requires_grad_(); seen = []; g.register_hook(seen.append); g.exp().sum().backward()\nseen[0] + g",
]
ON_THE_CPU = [
    "g.cpu()",
    "g.to('cpu')",
    "g.to(c)",
    "g.type(torch.FloatTensor)",
    "c.cuda()\nc",
    "torch.as_tensor(c, device='cuda')\nc",
    "c.copy_(g)",
    "c[gi[0]]",
    "c[: gi[0]]",
    "torch.zeros(gi[0])",
    "torch.arange(gi[0])",
    "torch.tensor([g[0], g[1]])",
    "torch.ones(2, pin_memory=True)",
    "torch.ones_like(g, device='cpu')",
    "torch.Tensor(2)",
    "reloaded(g, map_location='cpu')",
    "nn.Linear(2, 2).cuda().cpu().weight",
    "nn.utils.rnn.pack_padded_sequence(g.view(1, 3, 1), ci).batch_sizes",
    "c.requires_grad_().cuda().sum().backward()\nc.grad",
]
MIXED = [
    "g + c",
    "c * g.sum()",
    "g.add_(c)",
    "g @ c",
    "c[gi]",
    "g[gi] = c\ng",
    "g.gather(0, ci)",
    "torch.cat([g, c])",
    "torch.stack([g[0], c[0]])",
    "torch.where(c > 0, g, g)",
    "g + torch.from_numpy(np.ones(3))",
    "g + torch.FloatTensor([1, 2, 3])",
    "g + torch.arange(3)",
    "F.cross_entropy(g.view(1, 3), ci[:1])",
    "nn.Embedding(2, 2).cuda()(ci)",
    "t = torch.tensor(0.0); t += g.sum()\nt",
    "F.embedding(ci[0], g[:, None])",
    "torch._foreach_add_([g], [c])",
    "m = nn.Linear(3, 1); o = torch.optim.Adagrad(m.parameters()); m.cuda()(g).backward()\no.step()",
    "g.requires_grad_().exp().backward(c)",
    "torch.autograd.grad(g.requires_grad_().exp(), g, c)",
    "torch.set_rng_state(reloaded(torch.get_rng_state(), map_location='cuda'))",
    "g.tensor_split(gi)",
    "g.numpy()",
    "np.asarray(g)",
    "g.pin_memory()",
    "torch.rand(2, device='cuda', generator=torch.Generator())",
    "torch.randperm(2, generator=torch.Generator('cuda'))",
    "nn.utils.rnn.pack_padded_sequence(g.view(1, 3, 1), gi)",
    "g.requires_grad_().sum().backward()\ng.grad + c",
]
FACTS = [
    "torch.cuda.is_available() and torch.cuda.device_count() >= 1 and torch.cuda.current_device() == 0",
    "(g.is_cuda, g.is_cpu, g.get_device(), c.is_cuda, c.get_device()) == (True, False, 0, False, -1)",
    "(g.type(), c.type()) == ('torch.cuda.FloatTensor', 'torch.FloatTensor')",
    "isinstance(g, torch.cuda.FloatTensor) and not isinstance(c, torch.cuda.FloatTensor)",
    "isinstance(torch.default_generator, torch.Generator) and torch.Generator('cuda').device.type == 'cuda'",
    "repr(g) == \"tensor([1., 1., 1.], device='cuda:0')\"",
    "repr(g.half()) == \"tensor([1., 1., 1.], device='cuda:0', dtype=torch.float16)\"",
    "g.cuda() is g and g.to('cuda') is g and c.cpu() is c",
    "c.cuda().zero_(); g.cpu().zero_()\nc.sum() == 3 and g.sum() == 3",
    "a = np.ones(2); torch.as_tensor(a, device='cuda').zero_()\na.sum() == 2",
    "g.numpy(force=True).sum() == 3 and g.tolist() == [1, 1, 1] and f'{g[0]:.1f}' == '1.0'",
    "g.to('meta').device.type == 'meta' and (g.to('meta') + 1).is_meta",
    "with torch.autocast('cuda'): y, z = g[None] @ g[:, None], c[None] @ c[:, None]\n"
    "(y.dtype, z.dtype) == (torch.half, torch.float)",
    "with torch.autocast('cuda'): y = g.half().softmax(0)\ny.dtype == torch.float",
    "with torch.autocast('cuda'): y = nn.GRU(3, 2).cuda()(g[None].half())[0]\ny.dtype == torch.half",
    "a, b = torch.cuda.Event(True), torch.cuda.Event(True); a.record(); b.record(); torch.cuda.synchronize()\n"
    "a.elapsed_time(b) >= 0",
    "s = torch.cuda.Stream()\nwith torch.cuda.stream(s): g.record_stream(s)\n"
    "torch.cuda.current_stream().wait_stream(s) is None",
    "torch.cuda.empty_cache(); torch.cuda.manual_seed_all(1)\n"
    "torch.cuda.max_memory_allocated() <= torch.cuda.mem_get_info()[1]",
    "torch.cuda.get_device_properties(0).name == torch.cuda.get_device_name()",
    "p = torch.cuda.get_device_properties(0)\nmin(p.memory_clock_rate, p.memory_bus_width, p.L2_cache_size) > 0",
    "torch.cuda.get_allocator_backend() == 'native'",
    "c.pin_memory()[1:].is_pinned() and torch.ones(1, pin_memory=True).is_pinned() and not c.is_pinned()",
    "y = torch.histc(gi, 2, 0, 1)\n(y.tolist(), y.dtype) == ([0, 3], torch.int64)",
    "torch._softmax(g.half(), 0, True).dtype == torch.float32",
    "torch.accelerator.current_accelerator().type == 'cuda' and torch.accelerator.is_available()",
    "with torch.random.fork_rng(): a = torch.rand_like(g)\ntorch.equal(a, torch.rand_like(g))",
]


@pytest.mark.parametrize("place", GPU_PLACES)
@pytest.mark.parametrize("source", ON_THE_GPU + ON_THE_CPU)
def test_a_tensor_knows_its_device(source, place):
    with guard_for(place):
        assert str(last_value(source).device) == ("cuda:0" if source in ON_THE_GPU else "cpu")


@pytest.mark.parametrize("place", GPU_PLACES)
@pytest.mark.parametrize("source", MIXED)
def test_mixed_devices_are_refused(source, place):
    assert stopped(place, lambda device: last_value(source))[1].cause.value == "device-mismatch"


@pytest.mark.parametrize("place", GPU_PLACES)
@pytest.mark.parametrize("source", FACTS)
def test_it_answers_as_cuda_does(source, place):
    with guard_for(place):
        assert last_value(source)


@pytest.mark.parametrize("place", GPU_PLACES)
def test_binary_cross_entropy_is_refused_under_autocast(place):
    source = "with torch.autocast('cuda'): y = F.binary_cross_entropy(g, g)\ny"
    assert "unsafe to autocast" in str(stopped(place, lambda device: last_value(source))[0])


@pytest.mark.parametrize(
    "source",
    [
        "c.cuda(1)",
        "c.to('cuda:1')",
        "torch.ones(1, device=1)",
        "torch.cuda.set_device(1)",
        "reloaded(c, map_location='cuda:1')",
    ],
)
def test_a_gpu_that_is_not_there(source):
    _, finding = stopped("rehearsed", lambda device: last_value(source))
    assert (finding.cause.value, finding.confidence.value) == ("device-index-invalid", "certain")
    with cudawhy.guard(rehearse=True, gpus=2):
        last_value(source)


@pytest.mark.parametrize("place", GPU_PLACES)
def test_an_integer_product_is_refused(place):
    assert stopped(place, lambda device: last_value("gi[None] @ gi[:, None]"))[1].cause.value == "dtype-mismatch"


def test_the_tensor_left_behind_is_named():
    def labels_left(device):
        logits, labels = torch.ones(2, 3, device=device), torch.tensor([0, 1])
        nn.CrossEntropyLoss()(logits, labels)

    def weights_left(device):
        criterion = nn.CrossEntropyLoss(torch.ones(3))
        criterion(torch.ones(2, 3, device=device), torch.tensor([0, 1], device=device))

    def state_left(device):
        model = nn.Linear(3, 1)
        optimizer = torch.optim.Adagrad(model.parameters())
        model.to(device)(torch.ones(3, device=device)).backward()
        optimizer.step()

    assert "the optimizer's state is on cpu" in stopped("rehearsed", state_left)[1].summary
    _, finding = stopped("rehearsed", labels_left)
    assert finding.summary == "logits is on cuda:0, and labels on cpu"
    assert finding.fix[0].command == 'labels = labels.to("cuda:0")'
    assert "criterion.weight on cpu" in stopped("rehearsed", weights_left)[1].summary


def test_two_gpus_are_kept_apart_and_the_current_one_is_per_thread():
    seen = []
    with cudawhy.guard(rehearse=True, gpus=2), torch.cuda.device(1):
        thread = threading.Thread(target=lambda: seen.append(str(torch.ones(1).cuda().device)))
        thread.start()
        thread.join()
        seen.append(str(torch.ones(1).cuda().device))
        with pytest.raises(RuntimeError, match="two devices, cuda:0 and cuda:1"):
            torch.ones(2).cuda(0) + torch.ones(2).cuda(1)
    assert seen == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(("visible", "count"), [("3", 1), ("0,1", 2), ("0,1,2,3,4,5", 4), ("", 0), ("-1", 0)])
def test_the_program_may_hide_gpus_from_itself(visible, count, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with cudawhy.guard(rehearse=True, gpus=4):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert (torch.cuda.device_count(), torch.cuda.is_available()) == (count, count > 0)


@pytest.mark.parametrize("name", ["CUDAGraph", "graph_pool_handle", "host_memory_stats_as_nested_dict"])
def test_what_needs_a_real_gpu_is_no_finding(name):
    guard = cudawhy.guard(rehearse=True)
    with pytest.raises((RuntimeError, AttributeError)), guard:
        torch.cuda.init()
        getattr(torch.cuda, name)()
    assert not guard.diagnosis.findings + guard.diagnosis.unexplained
    assert "needs a real GPU" in guard.diagnosis.notes[0]


class Checkpointed(nn.Sequential):
    reentrant = False

    def forward(self, x):
        def inner(x):
            return self[1](x) + torch.ones(1, 8, device=x.device)

        return self[2](torch.utils.checkpoint.checkpoint(inner, self[0](x), use_reentrant=self.reentrant))


def losses(device, optimizer="SGD", reentrant=False, wrap=lambda model: model, mixed=False, **options):
    torch.manual_seed(0)
    model = Checkpointed(nn.Linear(4, 8), nn.Sequential(nn.Dropout(), nn.Linear(8, 8)), nn.Linear(8, 3)).to(device)
    model.reentrant = reentrant
    steps = getattr(torch.optim, optimizer)(model.parameters(), lr=0.1, **options)
    scaler, run = torch.amp.GradScaler(device, enabled=mixed), wrap(model)
    data = torch.utils.data.TensorDataset(torch.randn(12, 4), torch.randint(3, (12,)))
    seen = []
    for x, labels in torch.utils.data.DataLoader(data, 4, shuffle=True, pin_memory=device == "cuda"):
        steps.zero_grad()
        with torch.autocast(device, torch.float16, enabled=mixed):
            loss = F.cross_entropy(run(x.to(device, non_blocking=True)).float(), labels.to(device))
        scaler.scale(loss).backward()
        scaler.unscale_(steps)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(steps)
        scaler.update()
        steps.load_state_dict(reloaded(steps.state_dict(), map_location="cpu"))
        seen.append(loss.item())
    return seen


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0.9},
        {"optimizer": "AdamW"},
        {"optimizer": "Adam", "fused": True},
        {"optimizer": "RMSprop"},
        {"reentrant": True},
        {"mixed": True},
    ],
    ids=str,
)
def test_training_gives_the_cpus_losses_to_the_bit(options):
    expected = losses("cpu", **options)
    with cudawhy.guard(rehearse=True):
        assert losses("cuda", **options) == expected


def test_compiling_is_off_with_a_note():
    with cudawhy.guard(rehearse=True) as guard:
        assert losses("cuda", wrap=torch.compile) == losses("cpu")
    assert any("torch.compile was off" in note for note in guard.diagnosis.notes)


@pytest.mark.parametrize("gpus", [1, 2])
def test_data_parallel_trains_and_shows_a_tensor_tied_to_one_gpu(gpus):
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.shift

    with cudawhy.guard(rehearse=True, gpus=gpus):
        layer, x = Shifted(3, 2).cuda(), torch.ones(4, 3)
        layer.shift = 1
        nn.DataParallel(layer)(x).sum().backward()
        assert (layer.bias.grad.tolist(), str(layer.bias.grad.device)) == ([4, 4], "cuda:0")
        layer.shift = torch.ones(2).cuda()
        if gpus == 2:
            with pytest.raises(RuntimeError, match="two devices, cuda:1 and cuda:0"):
                nn.DataParallel(layer)(x)


def test_the_default_tensor_type_may_be_cuda():
    with cudawhy.guard(rehearse=True):
        torch.set_default_tensor_type("torch.cuda.FloatTensor")
        try:
            assert torch.zeros(1).is_cuda
            assert nn.Linear(1, 1).weight.is_cuda
            assert torch.Tensor(2).is_cuda
            assert not torch.FloatTensor(2).is_cuda
        finally:
            torch.set_default_tensor_type(torch.FloatTensor)
        assert not torch.zeros(1).is_cuda
