from django.db import models


class Stock(models.Model):
    name = models.CharField(max_length=40)
    qty = models.BigIntegerField()
    note = models.CharField(max_length=40, default="none")

    class Meta:
        db_table = "stock"


class Order(models.Model):
    stock_id = models.IntegerField()

    class Meta:
        db_table = "orders"
        managed = False


class Redemption(models.Model):
    user_id = models.IntegerField()
    code = models.CharField(max_length=20)

    class Meta:
        db_table = "redemptions"
        managed = False


class Thing(models.Model):
    name = models.CharField(max_length=40, null=True)
    photo = models.BinaryField(null=True)
    price = models.DecimalField(max_digits=10, decimal_places=2, null=True)
    weight = models.FloatField(null=True)
    barcode = models.PositiveBigIntegerField(null=True)
    made = models.DateTimeField(null=True)
    tags = models.JSONField(null=True)
    qty = models.IntegerField()

    class Meta:
        db_table = "things"
        managed = False
