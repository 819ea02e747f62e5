use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Awkward {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(flatten)]
    source: Source,
    extra: serde_json::Value,
    either: Vec<Either>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Source {
    Host { address: IpAddr, id: uuid::Uuid },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Either {
    Number(u8),
    Text(String),
}

#[test]
fn the_default_codec_survives_every_serde_attribute() {
    let value = Awkward {
        note: None,
        source: Source::Host {
            address: [127, 0, 0, 1].into(),
            id: uuid::Uuid::from_u128(7),
        },
        extra: serde_json::json!({"a": [1, 2.5, null]}),
        either: vec![Either::Number(1), Either::Text("1".into())],
    };
    let bytes = Codec::default().to_bytes(&value).unwrap();
    assert_eq!(decode::<Awkward>(&bytes).unwrap(), value);
}

#[test]
fn the_bytes_are_fixed() {
    let mut out = Vec::new();
    Codec::Bincode.frame(7, &(300u32, "a"), &mut out).unwrap();
    Codec::SelfDescribing
        .frame(8, &(300u32, "a"), &mut out)
        .unwrap();
    own_frame(9, &Some(-2i64), &mut out);
    let expected: [&[u8]; 3] = [
        &[7, 6, 0, 0, 0, 2, 251, 44, 1, 1, b'a'],
        &[8, 7, 0, 0, 0, 1, 0x92, 0xcd, 1, 44, 0xa1, b'a'],
        &[9, 2, 0, 0, 0, 1, 3],
    ];
    assert_eq!(out, expected.concat());
}

#[test]
fn a_damaged_length_is_an_error_and_not_an_allocation() {
    let huge = [BINCODE, 253, 255, 255, 255, 255, 255, 255, 255, 15];
    assert!(decode::<String>(&huge).is_err());
    assert!(frames(&[1, 255, 255, 255, 255, 0]).any(|frame| frame.is_err()));
}

#[test]
fn bincode_notices_a_dropped_field() {
    let bytes = Codec::Bincode.to_bytes(&(1u8, 2u8)).unwrap();
    assert!(decode::<u8>(&bytes).is_err());
}

/// The value as a step stores it, long after its first values.
fn stored<T: Serialize + DeserializeOwned>(value: &T) -> Result<T, Refusal> {
    let bytes = Codec::default().to_bytes(value)?;
    SpotCheck(SpotCheck::VALUES).check::<T>(&bytes)?;
    Ok(decode(&bytes).unwrap())
}

#[derive(Debug, Serialize, Deserialize)]
struct Field<T> {
    field: T,
}

#[derive(Debug, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: Field<T>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged<T> {
    Only { field: T },
}

/// Its later variants would take what the first one cannot read.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Wanted(T),
    Text(String),
    Other(Value),
}

#[track_caller]
fn survives<T: Serialize + DeserializeOwned + Debug>(value: T) {
    assert_eq!(
        format!("{:?}", stored(&value).unwrap()),
        format!("{value:?}")
    );
}

#[track_caller]
fn survives_everywhere<T: Data + Debug>(value: T) {
    survives(Flattened {
        inner: Field {
            field: value.clone(),
        },
    });
    survives(Tagged::Only {
        field: value.clone(),
    });
    survives(Untagged::Wanted(value.clone()));
    survives(vec![value.clone(), value]);
}

#[track_caller]
fn survives_alone_and_is_refused_where_serde_buffers<T: Data + Debug>(value: T) {
    survives(Some(Field {
        field: value.clone(),
    }));
    let refusals = [
        stored(&Flattened {
            inner: Field {
                field: value.clone(),
            },
        })
        .unwrap_err(),
        stored(&Tagged::Only {
            field: value.clone(),
        })
        .unwrap_err(),
        stored(&Untagged::Wanted(value)).unwrap_err(),
    ];
    assert_eq!(refusals.map(|it| it.code()), [Code::Encoding; 3]);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

#[test]
fn nested_options_and_units_come_back() {
    for value in [None, Some(None), Some(Some(None)), Some(Some(Some(1u8)))] {
        survives_everywhere(value);
    }
    survives_everywhere(Some(()));
    survives_everywhere(Some(Value::Null));
    survives_everywhere(Marker);
    survives_everywhere(Some(Marker));
    survives(BTreeMap::from([(None, 0), (Some(None::<u8>), 1)]));
    let unordered: HashMap<_, _> = (0..50).map(|key| (key, Some(None::<u8>))).collect();
    assert_eq!(stored(&unordered).unwrap(), unordered);
}

#[test]
fn wide_integers_and_raw_json_come_back_or_are_refused() {
    survives_alone_and_is_refused_where_serde_buffers(5u128);
    survives_alone_and_is_refused_where_serde_buffers(u128::MAX);
    survives_alone_and_is_refused_where_serde_buffers(i128::MIN);
    for json in ["null", r#"{"b": 1.50, "a": 1e2}"#] {
        let raw = RawValue::from_string(json.into()).unwrap();
        survives_alone_and_is_refused_where_serde_buffers(raw);
    }
}

#[test]
fn a_type_that_supplies_the_outer_some_itself_comes_back() {
    fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
        Option::deserialize(from).map(Some)
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Patch {
        #[serde(
            default,
            deserialize_with = "present",
            skip_serializing_if = "Option::is_none"
        )]
        age: Option<Option<u8>>,
    }
    for age in [None, Some(None), Some(Some(3))] {
        survives(Patch { age });
        survives(Tagged::Only {
            field: Patch { age },
        });
    }
    let needs_both_readings = (Patch { age: Some(None) }, Some(None::<u8>));
    assert!(stored(&needs_both_readings).is_err());
}

#[test]
fn a_value_too_deep_to_read_is_refused() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    let test = move || {
        assert_eq!(stored(&nested(1000)).unwrap(), nested(1000));
        assert_eq!(stored(&nested(1100)).unwrap_err().code(), Code::Encoding);
    };
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    thread.spawn(test).unwrap().join().unwrap();
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Marker(Marker),
    Numbers(u64, i64, f32, f64),
    Wide {
        unsigned: u128,
        signed: i128,
    },
    Text(String, char, bool),
    Bytes(std::ffi::CString),
    Maybe(Option<Box<Shape>>),
    List(Vec<Shape>),
    Long(Vec<u8>),
    Open {
        #[serde(flatten)]
        members: BTreeMap<String, i16>,
    },
}

fn shape(random: &mut fastrand::Rng, depth: u32) -> Shape {
    let lengths = [0, 1, 15, 16, 31, 32, 255, 256, 65_535, 65_536];
    let length = lengths[random.usize(..if depth == 0 { 10 } else { 8 })];
    let shift = random.u32(..64);
    match random.u8(..if depth < 2 { 10 } else { 8 }) {
        0 => Shape::Unit,
        1 => Shape::Marker(Marker),
        2 => Shape::Numbers(
            random.u64(..) >> shift,
            random.i64(..) >> shift,
            random.f32(),
            random.f64(),
        ),
        3 => Shape::Wide {
            unsigned: random.u128(..) >> (2 * shift),
            signed: random.i128(..) >> (2 * shift),
        },
        4 => Shape::Text("x".repeat(length), random.char(..), random.bool()),
        5 => Shape::Bytes(std::ffi::CString::new(vec![200; length]).unwrap()),
        6 => Shape::Long(vec![random.u8(..); length]),
        7 => Shape::Open {
            members: (0..length.min(300))
                .map(|n| (n.to_string(), random.i16(..)))
                .collect(),
        },
        8 => Shape::Maybe(random.bool().then(|| Box::new(shape(random, depth + 1)))),
        _ => Shape::List((0..length % 20).map(|_| shape(random, depth + 1)).collect()),
    }
}

/// What release 0.1.0 stored.
fn by_rmp_serde(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![SELF_DESCRIBING];
    let to = rmp_serde::Serializer::new(&mut bytes);
    value
        .serialize(&mut to.with_struct_map().with_human_readable())
        .unwrap();
    bytes
}

#[test]
fn plain_message_pack_loads_and_is_what_keys_are_hashed_by() {
    for seed in 0..300 {
        let value = shape(&mut fastrand::Rng::with_seed(seed), 0);
        let plain = by_rmp_serde(&value);
        assert_eq!(decode::<Shape>(&plain).unwrap(), value, "seed {seed}");
        assert_eq!(Codec::bytes_to_hash(&value).unwrap(), plain, "seed {seed}");
        assert_eq!(stored(&value).unwrap(), value, "seed {seed}");
    }
}

#[test]
fn a_message_pack_extension_loads_in_either_form() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "_ExtStruct")]
    struct Extension((i8, std::ffi::CString));

    for data in [c"four", c"three"] {
        let value = Extension((-7, data.into()));
        assert_eq!(decode::<Extension>(&by_rmp_serde(&value)).unwrap(), value);
        survives(value);
    }
}

#[test]
fn the_escapes_are_fixed() {
    let bytes = Codec::default().to_bytes(&(Some(None::<u8>), -1i128));
    let expected: [&[u8]; 2] = [&[3, 0x92, 0xc1, 0, 0xc0, 0xc1, 2], &[255; 16]];
    assert_eq!(bytes.unwrap(), expected.concat());
}

#[test]
fn damaged_bytes_are_an_error_and_not_a_panic() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..2000 {
        let mut bytes = Codec::default().to_bytes(&shape(&mut random, 1)).unwrap();
        let place = random.usize(1..bytes.len());
        assert!(decode_unguarded::<Shape>(&bytes[..place]).is_err());
        bytes[place] = random.u8(..);
        let _ = decode_unguarded::<Shape>(&bytes);
    }
}
