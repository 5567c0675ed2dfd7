//! TPC-H's queries, for the engines' tests and benchmarks.

/// The specification's validation parameters. Query 11's depends on the scale.
const PARAMETERS: [&[&str]; 22] = [
    &["90"],
    &["15", "BRASS", "EUROPE"],
    &["BUILDING", "1995-03-15"],
    &["1993-07-01"],
    &["ASIA", "1994-01-01"],
    &["1994-01-01", "0.06", "24"],
    &["FRANCE", "GERMANY"],
    &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    &["green"],
    &["1993-10-01"],
    &["GERMANY"],
    &["MAIL", "SHIP", "1994-01-01"],
    &["special", "requests"],
    &["1995-09-01"],
    &["1996-01-01"],
    &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
    &["Brand#23", "MED BOX"],
    &["300"],
    &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
    &["forest", "1994-01-01", "CANADA"],
    &["SAUDI ARABIA"],
    &["13", "31", "23", "29", "30", "18", "17"],
];

/// The names of the tables.
pub const TABLES: [&str; 8] =
    ["lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region"];

/// The 22 queries, each as one statement that DataFusion takes.
pub fn all(scale: f64) -> Vec<String> {
    let query = |(parameters, number): (&&[&str], i32)| {
        let mut text = tpchgen::q_and_a::queries::query(number).unwrap_or_default().to_owned();
        for (at, value) in parameters.iter().enumerate().rev() {
            text = text.replace(&format!(":{}", at + 1), value);
        }
        let text = text.trim().trim_end_matches("drop view revenue:s;").trim_end().trim_end_matches(';');
        match number {
            1 => text.replace("day (3)", "day"),
            2 | 18 | 21 => format!("{text} limit 100"),
            3 => format!("{text} limit 10"),
            // As floats, these bounds would miss 0.07.
            6 => text.replace("0.06 - 0.01", "0.05").replace("0.06 + 0.01", "0.07"),
            10 => format!("{text} limit 20"),
            11 => text.replace(":2", &(0.0001 / scale).to_string()),
            15 => text
                .replace("create view", "with")
                .replacen(") as", ") as (", 1)
                .replace(';', ")")
                .replace(":s", ""),
            _ => text.to_owned(),
        }
    };
    PARAMETERS.iter().zip(1..).map(query).collect()
}
