"""What a field's name says about its value, in English, Chinese and German, whatever the case and separators."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from audit.kinds import ACCOUNT, ADDRESS, AMOUNT, BIRTH_DATE, CARD, EMAIL, NAME, NATIONAL_ID, PHONE, SECRET

REFERENCE = "reference"  # The number of an order or the like. It is not hidden.
# How a filter compares a field, as in `order_id__in` and `{"order_id": {"eq": 7}}`.
OPERATORS = "n?eq?|equals?|n?in|notin|not|is|[lg]te?|i?like|i?exact|i?contains|i?(starts|ends)_?with|range|between"

_NAME_PARTS = "first|last|middle|given|family"
_NUMBER = "(_?(numbers?|nummern?|num|nbr|no|nr))"
_PEOPLE = (
    "customer|cust|client|contact|person|employee|staff|patient|member|guest|passenger|travell?er|student|applicant"
    "|candidate|buyer|purchaser|recipient|receiver|consignee|addressee|sender|payee|payer|beneficiary|holder|owner"
    "|driver|borrower|insured|subscriber|spouse|mother|father|guardian|kin|signer|signatory|attendee|visitor|author"
    "|manager|doctor|kunden?|kontakt|mitarbeiter|patienten|empfaenger|absender|inhaber|kaeufer|besteller|gast|fahrer"
    "|mitglieds?|antragsteller|bewerber|ansprechpartner|versicherungsnehmer|mieter|creditor|debtor|remitter"
)
_PEOPLE_ZH = (
    "客户|顾客|会员|员工|患者|病人|乘客|旅客|学生|买家|司机"
    "|(收货|收件|寄件|发件|联系|收款|付款|持卡|申请|借款|投保|被保险|负责|法)人"
)
_MACHINES = "ip|ipv[46]|mac|web|url|server|host|remote|local|network|proxy|gateway|bind|listen|memory|contract|base"

# Each is searched for in a name in snake case, in this order.
_SURE = {
    SECRET: r"pass_?(word|wort|wd|phrase|code)|kennwort|secret(?!ar)|credential"
    r"|(api|access|private|signing|encryption|auth)_?key"
    r"|(?<!page_)(?<!next_)(?<!continuation_)token(_(value|string))?$|(access|refresh|auth|api)_tokens|authorization$"
    r"|(^|_)(pwd|pass|pin|otp|totp|cv[vc]2?|cookies?|jwt|bearer)(_code)?$|security_(code|answer)|geheimzahl"
    r"|密码|口令|令牌|密钥|验证码",
    EMAIL: r"e_?mails?(_?add?r(ess(es?)?)?)?$|(^|_)mail(_?adresse)?$|邮箱|电子邮件$|邮件地址",
    PHONE: rf"((?<!head)(?<!micro)(?<!smart)phones?|telefon|telefax|mobilfunk|(^|_)(mobile?|mob|tel|fax|msisdn|cell"
    rf"|handy|festnetz|landline|whatsapp|shouji|dianhua)){_NUMBER}?$|(contact|callback|ruf|kontakt){_NUMBER}$"
    r"|(电话|手机|传真|座机)(号码?)?$|联系方式|手机号|电话号",
    CARD: rf"(card|karten|(^|_)cc){_NUMBER}$|(credit|debit|bank|payment)_?card$|(^|_)pan$|kreditkarte$"
    r"|卡号|(银行|信用|借记)卡$",
    ACCOUNT: rf"(^|_)(iban|bban){_NUMBER}?$|(account|acct|(^|_)acc|konto|kto){_NUMBER}$"
    r"|(bank|checking|savings|payee|payer|beneficiary|payout)_?(account|acct)s?$|bankkonto$|bankverbindung$|(^|_)konto$"
    r"|(银行|收款|付款|支付宝)方?[账帐][号户]|[账帐]号$",
    NATIONAL_ID: r"(^|_)(ssn|itin|tin|nino|cpf|aadhaar|sfz|sfzh|shenfenzheng|passport|(id|identity)_?card"
    r"|(national|resident|citizen|tax|taxpayer|personal|government|steuer)_?(id|identity|identification)"
    rf"|social_?security|social_?insurance|national_?insurance|driv(ers?|ing)_?licen[cs]e|idnr){_NUMBER}?$"
    r"|(^|_)(id|identity|identification|tax|nhs|sv|rv)_?(number|nummer|no|nr)$|(ausweis|reisepass|fuehrerschein)$"
    rf"|(ausweis|pass|fuehrerschein|steuer|identifikations|versicherungs|versicherten){_NUMBER}$"
    r"|身份证|身份号|证件号|护照|社保号|驾驶证|驾照|纳税人识别号",
    BIRTH_DATE: r"(^|_)(dob|born|geboren|geb_?dat(um)?|birth)(_(on|am))?$|birth_?(date|day|dt|year)$|date_?of_?birth$"
    r"|geburts(datum|tag|jahr)$|出生(日期|年月|时间|年份)|生日$",
    ADDRESS: rf"^(?!(.*_)?({_MACHINES})_?ad).*(add?ress(es?|en)?|addr)$|(^|_)street(_?name)?$"
    r"|strasse(_?nr)?$|anschrift$"
    rf"|(house|haus|street|apartment){_NUMBER}$|(^|_)(zip|plz|dizhi)$|(zip|post|postal)_?code$|postleitzahl$|wohn(ort|sitz)$"
    r"|birth_?place$|place_of_birth$|geburtsort$|(?<!ip)(?<!mac)(?<!链接|图片|接口|网站|下载|回调|文件|务器)地址$"
    r"|住址|居住地$|街道$|门牌号|邮编|邮政编码|籍贯|出生地",
    NAME: rf"({_NAME_PARTS})_?names?$|(^|_)(names?|{_PEOPLE})_({_NAME_PARTS})$|middle_?initial$"
    r"|(^|_)(maiden|birth|full|real|true|legal|nick|preferred|sur|fore|f|l|billing"
    rf"|shipping|ship_to|bill_to)_?names?$|(^|_)({_PEOPLE})s?_?name$|(card|account)_?holder(_?name)?$|name_on_(card|account)$"
    r"|(vor|nach|familien|geburts|zu|ruf|maedchen)namen?$|(voller|vollstaendiger)_name$|(konto|karten)inhaber(in)?$"
    rf"|(^|_)xingming$|姓名|名字$|姓氏|^[姓名]$|户名$(?<!用户名)|昵称|({_PEOPLE_ZH})名称?$",
    AMOUNT: r"(amounts?|betrag|preis|gehalt|kontostand|(^|_)(amt|prices?|balance|salary|income|wage|fee|cost|saldo|lohn"
    r"|(sub_?)?total))(_(in_)?(cents|minor|due|paid|value|usd|eur|gbp|cny))?$|^amount_|金额|余额|价格|工资",
    REFERENCE: r"(order|invoice|tracking|shipment|waybill|ticket|transaction|product|item|part|serial|batch|bestell"
    rf"|auftrags|rechnungs|sendungs|artikel|serien)(_?id|{_NUMBER})$|(^|_)(sku|ean|upc|gtin|barcode|timestamp)$"
    r"|(^|_)(order|invoice|ticket|po|ref|reference)s?(_number|_no)?$|单号$|单编号$|流水号$|货号$"
    r"|^(?!.*(phone|mobile|caller|login|wa)_id)(.*_)?(ids?|pk)$",
}
# A name that only hints at a kind, such as `recipient` or `phone_of_driver`, counts when its value has that look.
_HINTS = {
    PHONE: r"phone|telefon|(^|_)(mobile?|tel|fax|cell|handy)(_|$)|电话|手机",
    ACCOUNT: r"(account|acct|konto)s?(_(to|from))?$|[账帐]户$",
    BIRTH_DATE: r"birth|geburt|(^|_)(dob|bday)(_|$)|出生|生日",
    ADDRESS: r"add?ress|addr|street|strasse|anschrift|地址|(ship|bill|deliver)_?to$|(location|residence|destination)$",
    NAME: rf"({_PEOPLE}|user|(display|user|account)_?name)(s|in)?$|(^|_)name_(of|des|der)_|({_PEOPLE_ZH}|用户|人)$"
    r"|^(?!(.*_)?(order|(sort|group|filter|partition|rank|search)(ed)?|split)_by).*_by$",
}
_LOOKS = {
    PHONE: re.compile(r"(?!\d{4}-\d\d-\d\d)\+?(?:[ ()./-]{0,3}\d){7,15}(?: ?(?:x|ext\.?) ?\d{1,5})?").fullmatch,
    ACCOUNT: re.compile(r"(?:[A-Za-z]{2}\d\d[A-Za-z ]{0,6})?(?:[ .-]?\d){8}").match,
    BIRTH_DATE: re.compile(r"(?:19|20)\d\d|.{4,14}\D(?:19|20)\d\d$").match,
    ADDRESS: re.compile(
        r"(?!\w{1,20}://)(?:\d{1,6} [^\W\d]{2}.{0,60} \w|[^\W\d][^\d]{3,60} \d.{0,12}[,\n] ?\d{5}|.{2,40}[路街巷])"
    ).match,
    NAME: re.compile(
        r"[A-ZÀ-Þ](?:[^\W\d_]|[.'’-]){0,30}+(?:,? (?:[^\W\d_]|[.'’-]){1,30}+){1,5}|[一-鿿·]{2,4}"
    ).fullmatch,
}
_BY_SURE_NAME = [(kind, re.compile(pattern).search) for kind, pattern in _SURE.items()]
_BY_HINT = [(kind, re.compile(pattern).search) for kind, pattern in _HINTS.items()]
_IS_PERSON = re.compile(rf"({_PEOPLE}|user|profile|billing|shipping|{_PEOPLE_ZH}|用户)(s|_?(info|details|data)|信息)?$")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]+")
# What may follow a name without changing what its field holds, as in `phone_home` and `address_line_2`.
_QUALIFIERS = re.compile(
    r"(_?\d{1,2}|_?line|_(home|work|office|business|personal|private?|main|primary|secondary|other|alt|day|evening|new"
    r"|old|billing|shipping|value|text|str|raw|full|detail|list|en|cn|zh|de|dienstlich|geschaeftlich|zusatz))$"
)
# A filter's operator, or the ending of a custom field in Salesforce.
_SUFFIX = re.compile(rf"(_(p?c|{OPERATORS}))+$")
_VAGUE = re.compile(f"number|nummer|num|no|nr|{_NAME_PARTS}|{OPERATORS}")
_ID_OR_VALUE = re.compile(r"(.*?)_?(?:(id)|value)s?", re.IGNORECASE)
_NAMES_A_RECORD = re.compile(
    r"_?(type|kind|entity|object|resource|model|table|collection)(_?(type|name))?", re.IGNORECASE
)
_NAMES_A_FIELD = re.compile(r"_?(name|key|(field|property|column|attribute)(_?name)?)", re.IGNORECASE)
_SPELLING = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


class _Reading(NamedTuple):
    kind: str | None = None
    hint: str | None = None
    vague: bool = False  # It is read together with its parent's name, as `card.number` is.
    bare_name: bool = False  # A person's or a product's, by the object around it.
    person: bool = False  # It may name an object that describes a person.


_NOTHING = _Reading()


def kind_of_name(name: str) -> str | None:
    """The kind of value that a field of this name holds, if it is one to hide."""
    kind = _read(name[-64:]).kind
    return None if kind == REFERENCE else kind


def kind_of_field(name: str, holder: Mapping[Any, Any], value: Any, parent: str) -> str | None:
    """Like `kind_of_name`, or `REFERENCE`. It also judges by the value, its object, and that object's name."""
    reading = _read(name[-64:])
    if reading.kind is None and (given := full_name(name, holder)) != name:
        reading = _read(given[-64:])
    if reading is _NOTHING or reading.kind:
        return reading.kind
    if reading.vague:
        return _read(f"{parent}_{name}"[-64:]).kind
    if reading.bare_name:
        return NAME if _read(parent[-64:]).person or _describes_a_person(holder) else None
    if isinstance(value, list) and value:
        value = value[0]
    if reading.hint and isinstance(value, str | int) and _LOOKS[reading.hint](str(value)[:200]):
        return reading.hint
    return None


def full_name(name: str, holder: Mapping[Any, Any]) -> str:
    """The name that another field gives this one, or else its own.

    `value` beside `"field": "dob"` is `dob`, and `owner_id` beside `"owner_type": "order"` is `order_id`.
    """
    if naming := _naming(name[-64:]):
        prefix, pattern, ending = naming
        for key, label in islice(holder.items(), 20):
            if isinstance(label, str) and str(key).startswith(prefix) and pattern.fullmatch(str(key), len(prefix)):
                return label[-64:] + ending
    return name


@lru_cache(maxsize=4096)
def _naming(name: str) -> tuple[str, re.Pattern[str], str] | None:
    """How the field that may name this one begins and goes on, and what to append to its value."""
    match = _ID_OR_VALUE.fullmatch(name)
    if not match:
        return None
    if match[2]:
        return match[1], _NAMES_A_RECORD, "_id"
    return match[1], _NAMES_A_FIELD, ""


def _describes_a_person(holder: Mapping[Any, Any]) -> bool:
    kinds = (_read(str(key)[-64:]).kind for key in islice(holder, 100))
    return any(kind in (EMAIL, PHONE, NATIONAL_ID, BIRTH_DATE, ADDRESS, NAME, ACCOUNT, CARD) for kind in kinds)


@lru_cache(maxsize=4096)
def _read(name: str) -> _Reading:
    snake = _WORD_BREAK.sub("_", unicodedata.normalize("NFKC", name)).casefold().translate(_SPELLING).strip("_")
    stem = snake = _SUFFIX.sub("", snake)
    for _ in range(3):
        stem = _QUALIFIERS.sub("", stem)
    for kind, search in _BY_SURE_NAME:
        if search(snake) or (stem != snake and kind not in (SECRET, AMOUNT) and search(stem)):
            return _Reading(kind)
    hint = None
    if not snake.endswith(("_id", "_at", "_code", "_count")):
        hint = next((kind for kind, search in _BY_HINT if search(stem)), None)
    reading = _Reading(
        hint=hint,
        vague=bool(_VAGUE.fullmatch(stem)),
        bare_name=stem in ("name", "names", "名称"),
        person=bool(_IS_PERSON.search(stem)),
    )
    return _NOTHING if reading == _NOTHING else reading
