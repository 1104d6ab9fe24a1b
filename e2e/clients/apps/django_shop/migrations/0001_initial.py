from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            "Stock",
            [
                ("id", models.AutoField(primary_key=True)),
                ("name", models.CharField(max_length=40)),
                ("qty", models.IntegerField()),
            ],
            options={"db_table": "stock"},
        ),
    ]
