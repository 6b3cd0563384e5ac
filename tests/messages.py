"""Invented HL7 v2 messages and NAACCR XML, for the tests of their readers."""

DIAGNOSIS, GROSS = "22637-3^Final diagnosis^LN", "22634-0^Gross description^LN"
ADDENDUM = "35265-8^Addendum^LN"


def segment(name, **fields):
    """`segment("OBX", f5="a")` has "a" in its fifth field."""
    values = {int(key[1:]): value for key, value in fields.items()}
    first = 2 if name == "MSH" else 1
    return "|".join([name, *(values.get(at, "") for at in range(first, max(values) + 1))])


def obx(value, status="F", code=DIAGNOSIS, kind="TX", **fields):
    return segment("OBX", f1="1", f2=kind, f3=code, f5=value, f11=status, **fields)


def pid(number="7001^^^LAB^MR", name="Quill^Orla", born="19600102", **fields):
    return segment("PID", f1="1", f3=number, f5=name, f7=born, **fields)


def message(*body, number="S1^LAB", status="F", day=1, patient=None, sender="LAB", charset=""):
    sent = f"202403{day:02}"
    header = segment("MSH", f2="^~\\&", f4=sender, f7=sent, f9="ORU^R01", f11="P", f18=charset)
    request = segment("OBR", f1="1", f3=number, f4="11529-5^Surgical pathology^LN", f25=status)
    return "\r".join([header, patient or pid(), request, *body, ""])


def items(**values):
    return "".join(f'<Item naaccrId="{id_}">{value}</Item>' for id_, value in values.items())


def naaccr(*tumors):
    """A file with a patient for each dictionary of items."""
    patients = "".join(f"<Patient><Tumor>{items(**each)}</Tumor></Patient>\n" for each in tumors)
    return f'<NaaccrData xmlns="http://naaccr.org/naaccrxml">{patients}</NaaccrData>'
