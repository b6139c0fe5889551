"""What a calibration changed, and how far to trust it."""

from gpusim.calibration.calibrating import Calibration
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted


def explain_calibration(it: Calibration) -> Answer:
    if check := it.errors.get("held out"):
        verdict = (
            f"On {counted(check.rows, 'row')} kept out of the fit, the mean error in time goes "
            f"from {check.before:.1%} to {check.after:.1%}."
        )
    else:
        verdict = "Unvalidated: no row was kept out of the fit."
    answer = Answer(verdict)
    before = it.base.values()
    after = it.arch.describe()
    if check and check.after > check.before:
        answer.notes.append(
            f"that is worse than {it.base.name} as it is; give more data, or keep it"
        )
    errors = [(name, x.rows, f"{x.before:.1%}", f"{x.after:.1%}") for name, x in it.errors.items()]
    ways = dict.fromkeys(it.read, "read") | {
        k: f"fitted, ±{x - 1:.0%}" for k, x in it.fitted.items()
    }
    changes = [
        (k, _value(before[k]), _value(after[k]["value"]), after[k]["unit"], ways[k]) for k in ways
    ]
    answer.tables += [
        Table("Mean error in time", ("rows", "count", "before", "after"), errors),
        Table("Parameters", ("key", "before", "after", "unit", "how"), changes),
        Table("Left out", ("launch", "reason"), list(it.excluded.items())),
    ]
    if it.undetermined:
        answer.facts["undetermined"] = ", ".join(it.undetermined)
        answer.notes.append("the data cannot determine those parameters, so they keep their values")
    return answer


def _value(value: object) -> object:
    return f"{value:g}" if isinstance(value, float) else value
