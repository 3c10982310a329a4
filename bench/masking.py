"""How often masking misses a personal value, and how often it hides an ordinary one.

Faker makes the values. The field names and sentences are model-written, in two sets: masking was written on `tuning`,
and adjusted to `fresh` after one run of it.
Each line of a set is a locale, a kind of value, and its fields and sentences.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from faker import Faker

from audit.masking import DEFAULT

SEEDS = {"tuning": 1, "fresh": 2}
PRODUCTS = {
    "en_US": (("Steel", "Wireless", "Oak", "Compact"), ("Chair", "Keyboard", "Phone Case", "Card Reader", "Lamp")),
    "zh_CN": (("不锈钢", "无线", "实木", "便携"), ("椅子", "键盘", "手机壳", "读卡器", "台灯")),
    "de_DE": (("Edelstahl", "Funk", "Eiche", "Kompakt"), ("Stuhl", "Tastatur", "Handy-Hülle", "Kartenleser", "Lampe")),
}


def _respelt(fake: Faker, number: str) -> str:
    groups = re.findall(".{1,4}", number)
    return fake.random_element(["", "", " ", "-", "."]).join(groups)


def _date(fake: Faker, first: int, last: int) -> str:
    forms = {"en_US": "%m/%d/%Y", "zh_CN": "%Y年%m月%d日", "de_DE": "%d.%m.%Y"}
    day = date(fake.random_int(first, last), fake.random_int(1, 12), fake.random_int(1, 28))
    return day.strftime(fake.random_element(["%Y-%m-%d", forms[fake.locales[0]]]))


def _stamp(fake: Faker) -> str:
    return f"{fake.random_int(2020, 2030)}{fake.random_int(1, 12):02}{fake.random_int(1, 28):02}"


PERSONAL: dict[str, Callable[[Faker], str]] = {
    "name": lambda fake: fake.name(),
    "first name": lambda fake: fake.first_name(),
    "last name": lambda fake: fake.last_name(),
    "address": lambda fake: fake.address().replace("\n", ", "),
    "street": lambda fake: fake.street_address(),
    "birth date": lambda fake: _date(fake, 1940, 2005),
    "email": lambda fake: fake.email(),
    "phone": lambda fake: fake.phone_number(),
    "card": lambda fake: _respelt(fake, fake.credit_card_number()),
    "iban": lambda fake: _respelt(fake, fake.random_element([str.upper, str.lower])(fake.iban())),
    "national id": lambda fake: fake.ssn(),
}
ORDINARY: dict[str, Callable[[Faker], str]] = {
    "order": lambda fake: fake.numerify(
        fake.random_element(
            [f"PO{_stamp(fake)}######", f"{_stamp(fake)}##########", "SO-202#-######", "%##-#######-#######"]
        )
    ),
    "number": lambda fake: fake.numerify("%" + "#" * fake.random_int(4, 18)),
    "uuid": lambda fake: str(fake.uuid4()),
    "hash": lambda fake: fake.sha1(),
    "barcode": lambda fake: fake.ean13(),
    "sku": lambda fake: fake.bothify("??##-????-####").upper(),
    "date": lambda fake: _date(fake, 2020, 2030),
    "stamp": lambda fake: (
        _stamp(fake) + f"{fake.random_int(0, 23):02}{fake.random_int(0, 59):02}{fake.random_int(0, 59):02}"
    ),
    "product": lambda fake: " ".join(map(fake.random_element, PRODUCTS[fake.locales[0]])),
}


class Case(NamedTuple):
    personal: bool
    kind: str
    setting: str  # A field's path, or a sentence with `{}` in it.
    value: str

    @property
    def in_text(self) -> bool:
        return "{}" in self.setting

    def is_wrong(self) -> bool:
        """A personal value must go whole, and an ordinary one must stay whole."""
        if self.in_text:
            shown = DEFAULT.text(self.setting.format(self.value))
            if not self.personal:
                return self.value not in shown
            before, after = self.setting.split("{}")
            left = shown.removeprefix(before).removesuffix(after)
            return bool(re.search(r"\w", re.sub(r"\[\w+\]", "", left)))
        params: Any = self.value
        for step in reversed(self.setting.split(".")):
            params = {step: params}
        masked = DEFAULT.value(params)
        for _ in self.setting.split("."):
            (masked,) = masked.values()
        return not re.fullmatch(r"\[\w+\]", masked) if self.personal else masked != self.value


def cases(name: str, count: int) -> Iterator[Case]:
    """Half are personal, and within each half, half are in fields and half in free text."""
    fakes = {locale: Faker(locale) for locale in PRODUCTS}
    for fake in fakes.values():
        fake.seed_instance(SEEDS[name])
    quarters: dict[tuple[bool, bool], list[tuple[str, str, list[str]]]] = {}
    for line in (Path(__file__).parent / f"masking-{name}.tsv").read_text(encoding="utf-8").splitlines():
        locale, kind, *settings = line.split("\t")
        for in_text in (False, True):
            if fitting := [setting for setting in settings if ("{}" in setting) == in_text]:
                quarters.setdefault((kind in PERSONAL, in_text), []).append((locale, kind, fitting))
    for (personal, _), rows in quarters.items():
        for number in range(count // 4):
            locale, kind, settings = rows[number % len(rows)]
            fake = fakes[locale]
            yield Case(personal, kind, fake.random_element(settings), (PERSONAL | ORDINARY)[kind](fake))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=SEEDS, default="fresh")
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    tried, wrong = Counter[tuple[bool, bool]](), Counter[tuple[bool, bool]]()
    examples: dict[str, list[str]] = {}
    for case in cases(options.set, options.count):
        tried[case.personal, case.in_text] += 1
        if case.is_wrong():
            wrong[case.personal, case.in_text] += 1
            examples.setdefault(f"{case.kind} in {case.setting}", []).append(case.value)
    for setting, values in examples.items():
        print(f"{len(values):4} {setting}, such as {values[0]}")
    for personal, label in ((True, "Personal values left readable"), (False, "Ordinary values masked")):
        in_fields, in_text = wrong[personal, False], wrong[personal, True]
        total = tried[personal, False] + tried[personal, True]
        rate = (in_fields + in_text) / total
        print(f"{label}: {rate:.1%} of {total} ({in_fields} in fields, {in_text} in free text)")


if __name__ == "__main__":
    main()
