import contextlib
import datetime
import decimal
import sys

from django.core.management import call_command
from django.db import Error, connection, transaction
from django.db.models import F, Sum

from .models import Order, Redemption, Stock, Thing


@contextlib.contextmanager
def reported():
    try:
        yield
    except Error as error:
        print("error", *error.args)


def mixed():
    call_command("migrate", fake_initial=True, no_color=True)
    print(Thing.objects.create(
        name="Größe 茶 🍵", photo=bytes(range(256)) * 300, price=decimal.Decimal("12.50"), weight=0.25,
        barcode=2**64 - 1, made=datetime.datetime(2024, 2, 29, 23, 59, 59, 123456), tags={"a": [1, None]}, qty=10).pk)
    Thing.objects.bulk_create(Thing(name=name, qty=5) for name in ("it's \\ \"qty = 0\"; --", None, ""))
    saves()
    savepoints()
    for _ in range(2):
        redemption, created = Redemption.objects.get_or_create(user_id=7, code="frühling")
        print(redemption.pk, created)
    with reported():
        Thing.objects.create(pk=1, qty=1)
    with reported(), connection.cursor() as cursor:
        cursor.execute("SELECT qty FROM things JOIN missing USING (id)")
    with reported():
        Thing.objects.create(qty=None)
    print(Thing.objects.filter(pk=4).delete(), Thing.objects.aggregate(Sum("qty")), list(Thing.objects.order_by("pk").values()))


def saves():
    thing = Thing.objects.get(pk=1)
    thing.qty -= 1
    thing.save()
    thing.weight = 0.5
    thing.save()
    thing.qty = F("qty") - 2
    thing.save(update_fields=["qty"])
    thing.refresh_from_db()
    print(thing.qty, Thing.objects.filter(qty__gte=6).update(qty=F("qty") - 6))
    things = list(Thing.objects.filter(pk__in=[2, 3]))
    for thing in things:
        thing.qty -= thing.pk
    Thing.objects.bulk_update(things, ["qty"])
    print(Thing.objects.update_or_create(pk=4, defaults={"qty": 8})[1])


def savepoints():
    with transaction.atomic():
        thing = Thing.objects.select_for_update().get(pk=2)
        thing.qty -= 1
        thing.save()
        with transaction.atomic():
            Order.objects.create(stock_id=100)
            with contextlib.suppress(LookupError), transaction.atomic():
                Thing.objects.filter(pk=2).update(qty=F("qty") - 1)
                raise LookupError
        thing.qty -= 1
        thing.save()


def buy(product, form):
    """Pauses between the read and the write."""
    with reported():
        with transaction.atomic() if form == "transaction" else contextlib.nullcontext():
            stock = Stock.objects.get(pk=product)
            print(stock.qty)
            yield
            available = stock.qty > 0
            if available:
                stock.qty -= 1
                stock.save()
                Order.objects.create(stock_id=product)
        print("sold" if available else "sold out")


def serve():
    connection.ensure_connection()
    for command, *words in map(str.split, sys.stdin):
        if command == "mixed":
            mixed()
        elif command == "read":
            purchase = buy(*words)
            next(purchase)
        elif command == "write":
            next(purchase, None)
        print(".", flush=True)
