"""`flights.py DATA OUTPUT`: of each plane's last flight of a day, the three most delayed for each airline and month."""

import sys

import overhand as oh

data, output = sys.argv[1:]
report = (
    oh.read(f"{data}/flights.csv", null="NA")
    .filter("tailnum IS NOT NULL AND arr_delay IS NOT NULL")
    .with_column("gain", "dep_delay - arr_delay")
    .cast("flight", "TEXT")
    .join(oh.read(f"{data}/airlines.csv").rename("name", "airline"), on="carrier")
    .limit_by(1, ["tailnum", "year", "month", "day"], "dep_time:desc")
    .limit_by(3, ["airline", "month"], "arr_delay:desc")
    .drop("hour", "minute")
    .write(output, partition_by="month")
)
print(report.rows_written, "rows")
