"""Reports what a calibration changed, and how far to trust it."""

from gpusim.calibration.calibrating import Calibration
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted


def explain_calibration(calibration: Calibration) -> Answer:
    if check := calibration.errors.get("held out"):
        verdict = (
            f"On {counted(check.rows, 'row')} kept out of the fit, the mean error in time goes "
            f"from {check.before:.1%} to {check.after:.1%}."
        )
    else:
        verdict = "Unvalidated: no row was kept out of the fit."
    answer = Answer(verdict)
    before = calibration.base.values()
    after = calibration.arch.describe()
    if check and check.after > check.before:
        answer.notes.append(
            f"that is worse than {calibration.base.name} as it is; give more data, or keep it"
        )
    errors = [
        (name, x.rows, f"{x.before:.1%}", f"{x.after:.1%}")
        for name, x in calibration.errors.items()
    ]
    ways = dict.fromkeys(calibration.read, "read")
    ways |= {key: f"fitted, ±{error - 1:.0%}" for key, error in calibration.fitted.items()}
    changes = [
        (key, _value(before[key]), _value(after[key]["value"]), after[key]["unit"], way)
        for key, way in ways.items()
    ]
    answer.tables += [
        Table("Mean error in time", ("rows", "count", "before", "after"), errors),
        Table("Parameters", ("key", "before", "after", "unit", "how"), changes),
        Table("Left out", ("launch", "reason"), list(calibration.excluded.items())),
    ]
    if calibration.undetermined:
        answer.facts["undetermined"] = ", ".join(calibration.undetermined)
        answer.notes.append("the data cannot determine those parameters, so they keep their values")
    return answer


def _value(value: object) -> object:
    return f"{value:g}" if isinstance(value, float) else value
