use super::*;

fn selects(text: &str) -> bool {
    let properties = [
        ("region", "eu"),
        ("amount", "150"),
        ("limit", "1000"),
        ("id", "9007199254740993"),
        ("price", "2.50"),
        ("paid", "TRUE"),
        ("name", "O'Neil é_%"),
        ("content-type", "json"),
        ("key", "property"),
        ("empty", ""),
    ];
    let labels = properties.iter().map(|(name, value)| Label::Property(name.as_bytes(), value.as_bytes()));
    Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).selects(labels.chain([Label::Key(b"k1")]))
}

#[test]
fn what_is_true_is_selected_and_its_negation_is_not() {
    for text in [
        "region = 'eu' AND amount > 100",
        "region='us' or amount>=150 and not(amount<>150)",
        "100 < amount AND amount < limit AND amount != -1 AND amount > 1e-3",
        "amount > '1000'",
        "id > 9007199254740992",
        "price = 2.5 AND price BETWEEN 2 AND 3 AND amount NOT BETWEEN 1 AND 149",
        "region IN ('us', 'eu') AND amount IN (150) AND region NOT IN ('EU')",
        "name LIKE 'O''N%l ___' AND name LIKE '%!_!%' ESCAPE '!' AND name NOT LIKE 'O.%' AND empty LIKE '%'",
        "missing IS NULL AND empty IS NOT NULL",
        "key = 'k1' AND \"key\" = 'property' AND \"content-type\" = 'json'",
        "paid = TRUE AND TRUE",
        "missing = 1 OR region = 'eu'",
        "NOT (missing = 1 AND region = 'us')",
        "a = 1 OR b = 1 OR c = 1 OR d = 1 OR e = 1 OR f = 1 OR g = 1 OR h = 1 OR amount = 150",
        "notes IS NULL AND index IS NULL AND inf IS NULL",
    ] {
        assert!(selects(text) && !selects(&format!("NOT ({text})")), "{text}");
    }
}

#[test]
fn what_is_unknown_is_not_selected_either_way() {
    for text in
        ["missing = 'x'", "region > 1", "missing IN ('x')", "missing LIKE '%'", "region = TRUE", "missing = 1 OR FALSE"]
    {
        assert!(!selects(text) && !selects(&format!("NOT ({text})")), "{text}");
    }
}

#[test]
fn a_fault_is_reported_where_it_is() {
    for (text, at, wanted) in [
        ("", 1, "a property"),
        ("region = ", 10, "a property"),
        ("région == 'eu'", 9, "a property"),
        ("region", 7, "IN, BETWEEN"),
        ("a = 1 AND AND b = 2", 11, "a property"),
        ("a = 1 b = 2", 7, "AND, OR or the end"),
        ("(a = 1", 7, "or )"),
        ("a = 'eu", 8, "closing quote"),
        ("a = NULL", 5, "a property"),
        ("a = 1x", 5, "a number"),
        ("a IN (1,)", 9, "a property"),
        ("a BETWEEN 1 OR 2", 13, "AND"),
        ("a LIKE b", 8, "'pattern'"),
        ("a LIKE 'x!' ESCAPE '!'", 8, "'pattern'"),
        ("a = 1; DROP TABLE t", 6, "the end"),
    ] {
        let Err(SelectorError::Syntax { position, expected, .. }) = Selector::parse(text) else { panic!("{text}") };
        assert!(position == at && expected.contains(wanted), "{text}: {expected} at {position}");
    }
}

#[test]
fn length_and_depth_are_limited() {
    let nested = |depth| format!("{}amount = 150{}", "(".repeat(depth), ")".repeat(depth));
    assert!(selects(&nested(32)) && selects(&["amount = 150"; 240].join(" AND ")));
    for text in [nested(33), nested(2000), "NOT ".repeat(1000)] {
        assert!(Selector::parse(&text).unwrap_err().to_string().contains("depth of 32"));
    }
    assert_eq!(Selector::parse(&nested(3000)).unwrap_err(), SelectorError::TooLong(6012));
    assert!(!selects(&format!("name LIKE '{}'", "%_".repeat(2000))));
}
