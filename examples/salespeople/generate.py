"""Makes up the next month of a sales team: `python examples/salespeople/generate.py`, then `pilake run salespeople`.

Each month has a snapshot of the staff, as a personnel system would export it, and that month's sales.
"""

import csv
import random
from datetime import date
from pathlib import Path

TERRITORIES = ["Norte", "Nordeste", "Centro-Oeste", "Sudeste", "Sul"]


def first_day(month):
    return date(2026 + month // 12, month % 12 + 1, 1)


def staff(month):
    """The team in a month. Each month one moves and one changes phone, and every third month one leaves."""
    chance = random.Random(1)
    team = {
        number: {
            "id": number,
            "name": f"Vendedor {number:02}" + " " * (number % 3),
            "team": "AB"[number % 2],
            "manager": f"Gerente {'AB'[number % 2]}" if number <= 2 else "",  # filled in only on a team's first row
            "contract": chance.choice("CP"),
            "grade": chance.randint(1, 3),
            "territory": chance.choice(TERRITORIES),
            "phone": f"ramal {chance.randint(100, 999)}",
            "hired_on": date(chance.randint(2015, 2025), chance.randint(1, 12), chance.randint(1, 28)),
            "status": "active",
        }
        for number in range(1, 13)
    }
    for passed in range(1, month + 1):
        team = {number: person for number, person in team.items() if person["status"] == "active"}
        mover = team[chance.choice(list(team))]
        mover["territory"] = chance.choice([place for place in TERRITORIES if place != mover["territory"]])
        team[chance.choice(list(team))]["phone"] = f"ramal {chance.randint(100, 999)}"
        if passed % 3 == 2 and len(team) > 4:
            team[max(team)]["status"] = "left"
    return [{"exported_on": first_day(month), **person} for person in team.values()]


def sales(month):
    chance = random.Random(month)
    active = [person["id"] for person in staff(month) if person["status"] == "active"]
    return [
        {
            "id": month * 100 + number,
            "salesperson_id": chance.choice(active),
            "sold_on": first_day(month).replace(day=chance.randint(1, 28)),
            "amount": f"{chance.randint(100, 5000)}.{chance.randint(0, 99):02}",
        }
        for number in range(1, 16)
    ]


def write_next_month(folder):
    month = len(list(folder.glob("staff/*.csv")))
    for name, rows in (("staff", staff(month)), ("sales", sales(month))):
        path = folder / name / f"{first_day(month):%Y-%m}.csv"
        path.parent.mkdir(exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        print(f"Wrote {name}/{path.name}")


if __name__ == "__main__":
    write_next_month(Path(__file__).parent)
