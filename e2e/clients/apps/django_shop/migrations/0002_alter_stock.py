from django.db import migrations, models


def restock(apps, _):
    apps.get_model("django_shop", "Stock").objects.filter(pk=3).update(qty=models.F("qty") + 5)


class Migration(migrations.Migration):
    dependencies = [("django_shop", "0001_initial")]
    operations = [
        migrations.AddField("Stock", "note", models.CharField(max_length=40, default="none")),
        migrations.AlterField("Stock", "qty", models.BigIntegerField()),
        migrations.RunPython(restock),
    ]
