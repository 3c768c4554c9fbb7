"""What a shared report hides, and what it keeps."""

import importlib
import pkgutil
import random
import re
import string

import pytest

from cudawhy import explain
from cudawhy.cli.output import rendered
from cudawhy.render.redaction import redacted
from tests.support.reports import HF, command
from tests.support.samples import OOM, traceback

# In pieces, so that no scanner takes them for real ones.
AWS, HEX = "AKIA" + "Z7" * 8, "0123456789abcdef" * 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('File "/home/ann/x.py"', 'File "/home/USER/x.py"'),
        ("/Users/ann.lee/x, /mnt/c/Users/bo/y", "/Users/USER/x, /mnt/c/Users/USER/y"),
        (r"C:\Users\Ann Lee\x and C:\\Users\\Ann Lee\\y", r"C:\Users\USER\x and C:\\Users\\USER\\y"),
        ("/mnt/d/Users/Ann Lee/x.py", "/mnt/d/Users/USER/x.py"),
        ("/home/lab/z/zed/x /home/CORP/bo/y", "/home/lab/z/USER/x /home/CORP/USER/y"),
        ("/pscratch/sd/z/zed/x /data/bo/miniconda3 ~cy/x", "/pscratch/sd/z/USER/x /data/USER/miniconda3 ~USER/x"),
        ("/home/张伟/x", "/home/USER/x"),
        ("/global/homes/a/ann/x /home1/01234/bo/y", "/global/homes/a/USER/x /home1/01234/USER/y"),
        ("ann@gpu1:/home/ann$ ls /lustre/ann/annex", "USER@gpu1:/home/USER$ ls /lustre/USER/annex"),
        ("/tmp/torchinductor_ann/c.py", "/tmp/torchinductor_USER/c.py"),
        ("wandb: Currently logged in as: alee (vision-lab)", "wandb: Currently logged in as: USER (USER)"),
        ("write to a.lee@uni.example", "write to USER@uni.example"),
        ("SLURM_JOB_USER=alee in /gpfs/alee/run", "SLURM_JOB_USER=USER in /gpfs/USER/run"),
        (f"login({HF}) {AWS}", "login([redacted]) [redacted]"),
        (f"WANDB_API_KEY={HEX} and later {HEX}", "WANDB_API_KEY=[redacted] and later [redacted]"),
        ("{'db_password': 'two words', 'lr': 1}", "{'db_password': '[redacted]', 'lr': 1}"),
        (f"train.py --hub-token {HEX[:12]} --lr 1", "train.py --hub-token [redacted] --lr 1"),
        ("https://ann:p@ss@pypi.example/simple", "https://[redacted]@pypi.example/simple"),
        (f"Authorization: Bearer {HEX[:12]}", "Authorization: Bearer [redacted]"),
        (f"https://s3.example/w?X-Amz-Signature={HEX}&a=1", "https://s3.example/w?X-Amz-Signature=[redacted]&a=1"),
        ("MIIEvQ" + "aB3+" * 15, "[redacted]"),
    ],
)
def test_what_is_hidden(text, shown):
    assert redacted(text) == (shown, True)


@pytest.mark.parametrize(
    "text",
    [
        "max_new_tokens=512, pad_token='<|endoftext|>', eos_token_id=2, tokenizer=bert-base-uncased, token=None",
        "token = tokenizer.decode(ids)",
        "login(token=args.hf_token)",
        "/home/ubuntu/x.py and /root/y.py, /usr/local/cuda/lib64",
        "undefined symbol: _ZN2at4_ops5zeros4callEN3c108ArrayRefINS2_6SymIntEEENS2_8optionalINS2_10ScalarTypeEEE",
        "GPU-5f0c8a12-3b4d-4e5f-8a9b-0c1d2e3f4a5b",
        "Assertion `srcIndex < srcSelectDimSize` failed. KeyError: 'model.embed_tokens.weight'",
        "nll_loss_forward_reduce_cuda_kernel_2d in flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so",
        "the backward pass failed on trainer-7d9f8b6c5d-x2k4p at 0x7f3a9c0b12e0, tcp://10.0.0.1:29500",
        "python -m pip install torch==2.8.0+cu128 --index-url https://download.pytorch.org/whl/cu128",
        "Missing key(s) in state_dict: Qwen2ForCausalLM, num_key_value_heads=8, CUBLAS_STATUS_NOT_INITIALIZED",
    ],
)
def test_what_the_reader_needs_is_kept(text):
    assert redacted(text) == (text, False)


NAMES = ["HUB_TOKEN_RO", "apiKey2", "my.service.secret", "MYSQL_PWD", "SMTPPASSWORD", "x-auth-key", "credentials"]
ASSIGNMENTS = [
    "{name}={value}",
    "export {name}='{value}'",
    "   {name}:             {value}",
    '{name} = rb"{value}"',
    '{name}: str = "{value}"',
    '{name} := "{value}"',
    "'{name}' => '{value}'",
    '{{"{name}": "{value}"}}',
    '{{\\"{name}\\":\\"{value}\\"}}',
    'os.environ["{name}"] = "{value}"',
    'os.environ.setdefault("{name}", "{value}")',
    "<{name}>{value}</{name}>",
    '<add key="{name}" value="{value}" />',
    "- name: {name}\n  value: {value}",
    '{{"name": "{name}", "value": "{value}"}}',
    "serve --{name} {value} --port 1",
    "$env:{name} = '{value}'",
    "ENV {name} {value}",
]


@pytest.mark.parametrize("form", ASSIGNMENTS)
@pytest.mark.parametrize("value", ["Winter2031x", "$5&tulip;(meadow", "a1-meadow-tulip"])
def test_a_dull_value_is_hidden_by_its_name(form, value):
    for name in NAMES:
        shown = redacted(form.format(name=name, value=value))[0]
        assert not re.search("Winter|tulip|meadow", shown), shown


@pytest.mark.parametrize(
    "text",
    [
        "curl --user ann:tulip https://example.org",
        "podman login -u ann -p tulip example.org",
        "mysql -h db -ptulip",
        "echo tulip | docker login --password-stdin",
        "sshpass -p 'tulip' ssh node1",
        "ann:tulip@tcp(db:3306)/runs",
        "db.example:5432:runs:ann:tulip",
        'password="""tulip"""',
        "next=password%3Dtulip7",
        "&quot;password&quot;: &quot;tulip&quot;",
        "| api_key | red-tulip-7 |",
        "api_key ........ red-tulip-7",
        "serve --api-key rose tulip --port 1",
        "redis://:tulip@cache:6379/0",
        "requests.get(url, auth=('ann', 'tulip'))",
        "Cookie: theme=dark; id=tulip",
        "password: red tulip meadow",
        "`https://ann:tulip` is not a requirement",
    ],
)
def test_a_password_is_hidden_by_its_place(text):
    assert "tulip" not in redacted(text)[0]


HEXES, LOWER, MIXED = "0123456789abcdef", string.ascii_lowercase + string.digits, string.ascii_letters + string.digits
# One of each alphabet and length among the formats that gitleaks has rules for, under no telling name.
FORMATS = [
    ("", HEXES, 32),
    ("", HEXES, 40),
    ("", LOWER, 32),
    ("", MIXED + "+/", 40),
    ("hf_", string.ascii_letters, 34),
    ("dapi", HEXES, 32),
    ("npm_", MIXED, 36),
    ("glrt-", MIXED + "_-", 20),
    ("sk_live_", MIXED, 24),
    ("sk-ant-api03-", MIXED + "_-", 95),
    ("hvs.", MIXED + "_-", 90),
    ("sha256~", MIXED + "_-", 43),
    ("AGE-SECRET-KEY-1", string.ascii_uppercase + string.digits, 58),
    ("1234567890:A", MIXED + "_-", 34),
    ("https://example.org/hook/", MIXED, 24),
]


@pytest.mark.parametrize(("prefix", "alphabet", "length"), FORMATS)
def test_a_random_value_is_hidden_under_no_name(prefix, alphabet, length):
    source = random.Random(length)
    for _ in range(100):
        value = "".join(source.choices(alphabet, k=length))
        assert value[-12:] not in redacted(f"sent {prefix}{value} today")[0]


def sample_of(parsed, source):
    """A random text that a parsed regular expression matches."""
    text = ""
    for kind, argument in parsed:
        if kind.name == "LITERAL":
            text += chr(argument)
        elif kind.name == "IN":
            ranges = [
                range(one, one + 1) if what.name == "LITERAL" else range(one[0], one[1] + 1)
                for what, one in argument
                if what.name in ("LITERAL", "RANGE")
            ]
            words = (
                MIXED if any(one.name == "CATEGORY_WORD" for what, one in argument if what.name == "CATEGORY") else ""
            )
            letters = "".join(chr(code) for codes in ranges for code in codes) + words or string.digits
            text += source.choice(MIXED if argument[0][0].name == "NEGATE" else letters)
        elif kind.name == "BRANCH":
            text += sample_of(source.choice(argument[1]), source)
        elif kind.name == "SUBPATTERN":
            text += sample_of(argument[3], source)
        elif kind.name.endswith("REPEAT"):
            count = min(argument[1], max(argument[0], 24)) if argument[0] else 0
            text += "".join(sample_of(argument[2], source) for _ in range(count))
    return text


def test_nothing_that_detect_secrets_finds_is_left():
    plugins = pytest.importorskip("detect_secrets.plugins")
    parser = pytest.importorskip("re._parser", reason="Python 3.11 names its parser of patterns so")
    for module in pkgutil.iter_modules(plugins.__path__):
        importlib.import_module(f"{plugins.__name__}.{module.name}")
    source, tried, left = random.Random(1), 0, []
    for detector in plugins.base.RegexBasedDetector.__subclasses__():
        if detector.__name__ in ("IPPublicDetector", "PrivateKeyDetector"):  # an address stays, and so does a heading
            continue
        for pattern in detector.denylist:
            for _ in range(20):
                line = sample_of(parser.parse(pattern.pattern), source)
                if pattern.search(line):
                    tried += 1
                    left += [line] if pattern.search(redacted(line)[0]) else []
    assert tried > 500 and left == []


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_no_cut_parts_a_secret_from_its_name(form):
    lines = [
        f"{'retry ' * 60}DB_PASSWORD=tulip{gap} {'x ' * (gap // 2)}{'x' * (gap % 2)} [rank{gap}]: {OOM} {'y ' * 200}"
        for gap in range(80, 112, 3)
    ]
    assert [line for line in lines if re.search(r"lip\d", rendered(explain(line), form))] == []


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_line_that_is_not_shown_still_gives_a_name_away(tmp_path, form):
    opening = "wandb: Currently logged in as: alee\nDB_PASSWORD=red-tulip\ncustomer 17 owes 300\n"
    (tmp_path / "a.log").write_text(opening + traceback(f"{OOM} (red-tulip)", ("/gpfs/alee/net.py", "f", "g()")))
    page = command(tmp_path / "a.log", "--format", form)
    assert "/gpfs/USER/net.py" in page and not re.search("alee|tulip|customer", page)
