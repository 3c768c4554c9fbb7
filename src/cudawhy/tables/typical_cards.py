"""Well-known cards for each capability, so that an answer need not speak in numbers alone. From cards.tsv."""

from cudawhy.tables.rows import Version

TYPICAL_CARDS: dict[Version, tuple[str, ...]] = {
    (2, 1): ("GT 630M", "GTX 550 Ti"),
    (3, 0): ("GTX 680", "Tesla K10"),
    (3, 5): ("Tesla K40m", "GTX 780"),
    (3, 7): ("Tesla K80",),
    (5, 0): ("GTX 750 Ti", "940MX"),
    (5, 2): ("GTX 980", "Tesla M60"),
    (6, 0): ("Tesla P100",),
    (6, 1): ("GTX 1080", "Tesla P40"),
    (7, 0): ("Tesla V100", "Titan V"),
    (7, 5): ("GTX 1650", "RTX 2080", "T4"),
    (8, 0): ("A100", "A30"),
    (8, 6): ("RTX 3090", "A10", "RTX A6000"),
    (8, 9): ("RTX 4090", "L4", "L40S"),
    (9, 0): ("H100", "H200"),
    (10, 0): ("B200",),
    (10, 3): ("B300",),
    (12, 0): ("RTX 5090", "RTX PRO 6000"),
}
