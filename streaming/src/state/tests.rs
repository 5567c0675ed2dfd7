//! A store against a map, with any budget, and across saves and loads.

use std::collections::BTreeMap;

use overhand_sdk::arrow::array::{ArrayRef, AsArray, StringViewArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_shuffle::Place;

use super::*;

type Row = (Key, i64, String);

fn rows_of(entries: impl Iterator<Item = Result<Entries>>, schema: &Schema) -> Vec<Row> {
    let mut rows = Vec::new();
    for entries in entries.map(Result::unwrap) {
        let texts = entries.payload(schema).unwrap().remove(0);
        let row = |at| (entries.key(at), entries.expires()[at], texts.as_string_view().value(at).to_owned());
        rows.extend((0..entries.len()).map(row));
    }
    rows.sort();
    rows
}

#[tokio::test]
async fn a_store_agrees_with_a_map() {
    let schema = Arc::new(Schema::new(vec![Field::new("text", DataType::Utf8View, true)]));
    for seed in 0..24 {
        let (mut random, place) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let folder = Place::new(place.path()).open(&overhand_sdk::Registry::new()).unwrap();
        let retention = [Retention::All, Retention::Latest][seed as usize % 2];
        let memory =
            StateMemory::new([0, 2000, 200_000, 1 << 30][seed as usize / 2 % 4], place.path().into());
        let (layouts, hashes) = ([(schema.clone(), retention)], [3, 50, 5000][seed as usize % 3]);
        let mut stores = Stores::load(&*folder, &layouts, (0..1, 1), &memory, &[]).await.unwrap();
        let (mut model, mut now) = (BTreeMap::<Key, Vec<Row>>::new(), 0);
        for step in 0..30 {
            let count = random.usize(..300);
            let mut key = || (random.i64(now..now + 6), random.i64(-hashes..hashes));
            let (keys, asked) =
                (Vec::from_iter((0..count).map(|_| key())), Vec::from_iter((0..40).map(|_| key())));
            let texts = Vec::from_iter((0..count).map(|row| format!("step {step}, row number {row}")));
            let expires = Vec::from_iter(keys.iter().map(|key| key.0));
            let payload: ArrayRef = Arc::new(StringViewArray::from_iter_values(&texts));
            let mut store = stores.lock(0, 0).await;
            store.put(&keys, &expires, &[payload]).unwrap();
            model.retain(|key, _| retention == Retention::All || !keys.contains(key));
            keys.iter()
                .zip(texts)
                .for_each(|(key, text)| model.entry(*key).or_default().push((*key, key.0, text)));

            now += i64::from(random.u8(..5) == 0);
            store.expire_before(now);
            let expected = |is_wanted: &dyn Fn(&Key) -> bool| {
                let mut rows = Vec::from_iter(
                    model.values().flatten().filter(|row| row.1 >= now && is_wanted(&row.0)).cloned(),
                );
                rows.sort();
                rows
            };
            assert_eq!(rows_of(store.get(&asked), &schema), expected(&|key| asked.contains(key)), "{seed}");
            assert_eq!(
                rows_of(store.within(now + 1..now + 3), &schema),
                expected(&|key| (now + 1..now + 3).contains(&key.0)),
                "{seed}"
            );
            let own = |rows: Vec<Row>| {
                Vec::from_iter(rows.into_iter().filter(|row| row.2.starts_with(&format!("step {step},"))))
            };
            assert_eq!(own(rows_of(store.recent(), &schema)), own(expected(&|_| true)), "{seed}");
            if step % 10 == 9 {
                assert_eq!(rows_of(store.all(), &schema), expected(&|_| true), "{seed}");
            }
            drop(store);
            if random.bool() {
                let saved = stores.save(&*folder, step).await.unwrap();
                assert!(saved[0].len() < 16, "{seed}: {} runs", saved[0].len());
                if random.u8(..4) == 0 {
                    stores = Stores::load(&*folder, &layouts, (0..1, 1), &memory, &saved).await.unwrap();
                }
            }
        }
    }
}
