//! Field types for JSON from servers that only roughly follow their protocol.
//!
//! Each type reads one kind of JSON value, and treats any other kind as if the field were missing. So a
//! `null`, or a number where a string belongs, does not fail the whole event. Broken JSON still fails.
//! Put `#[serde(default)]` on the struct, so that its fields may also be absent.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A string, or else the empty string.
#[derive(Default, PartialEq, Serialize)]
pub struct Text(pub String);

/// A whole number that is not negative, or else `None`.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Count(pub Option<u64>);

/// An object that is read as `T`, or else `T`'s default.
#[derive(Default)]
pub struct Object<T>(pub T);

/// An array whose items are each read like an [`Object`], or else an empty list.
#[derive(Default)]
pub struct List<T>(pub Vec<T>);

/// A field that some servers fill with a string and others with an array. Whichever of `text` and `items` was
/// not sent is empty.
#[derive(Default)]
pub struct TextOrList<T> {
    pub text: Text,
    pub items: List<T>,
}

impl Text {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The string, unless it is empty.
    pub fn non_empty(&self) -> Option<&str> {
        if self.is_empty() { None } else { Some(&self.0) }
    }
}

impl Count {
    pub fn is_missing(&self) -> bool {
        self.0.is_none()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// For `#[serde(deserialize_with)]` on an `Option` field that must be `Some` whenever its key is there,
/// even if the value is `null`.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// How a lenient type is made from each kind of JSON value. A type overrides only the kinds that it expects.
trait FromJson: Default {
    fn from_string(_text: &str) -> Self {
        Self::default()
    }

    fn from_number(_number: u64) -> Self {
        Self::default()
    }

    fn from_array<'de, A: SeqAccess<'de>>(array: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(array).map(|_| Self::default())
    }

    fn from_object<'de, A: MapAccess<'de>>(object: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(object).map(|_| Self::default())
    }
}

impl FromJson for Text {
    fn from_string(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl FromJson for Count {
    fn from_number(number: u64) -> Self {
        Self(Some(number))
    }
}

impl<T: Default + DeserializeOwned> FromJson for Object<T> {
    fn from_object<'de, A: MapAccess<'de>>(object: A) -> Result<Self, A::Error> {
        T::deserialize(MapAccessDeserializer::new(object)).map(Self)
    }
}

impl<T: Default + DeserializeOwned> FromJson for List<T> {
    fn from_array<'de, A: SeqAccess<'de>>(mut array: A) -> Result<Self, A::Error> {
        let mut items = Vec::new();
        while let Some(Object(item)) = array.next_element::<Object<T>>()? {
            items.push(item);
        }
        Ok(Self(items))
    }
}

impl<T: Default + DeserializeOwned> FromJson for TextOrList<T> {
    fn from_string(text: &str) -> Self {
        Self { text: Text::from_string(text), items: List::default() }
    }

    fn from_array<'de, A: SeqAccess<'de>>(array: A) -> Result<Self, A::Error> {
        Ok(Self { text: Text::default(), items: List::from_array(array)? })
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor(PhantomData))
    }
}

impl<'de, T: Default + DeserializeOwned> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor(PhantomData))
    }
}

impl<'de, T: Default + DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor(PhantomData))
    }
}

impl<'de, T: Default + DeserializeOwned> Deserialize<'de> for TextOrList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor(PhantomData))
    }
}

/// Accepts every kind of JSON value, and passes it to `T`'s [`FromJson`].
struct LenientVisitor<T>(PhantomData<T>);

impl<'de, T: FromJson> Visitor<'de> for LenientVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        Ok(T::from_string(text))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        Ok(T::from_number(number))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, array: A) -> Result<T, A::Error> {
        T::from_array(array)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<T, A::Error> {
        T::from_object(object)
    }

    fn visit_i64<E: Error>(self, _negative: i64) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_f64<E: Error>(self, _fraction: f64) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_bool<E: Error>(self, _flag: bool) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_unit<E: Error>(self) -> Result<T, E> {
        Ok(T::default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Fields {
        text: Text,
        count: Count,
        list: List<Fields>,
    }

    #[test]
    fn a_value_of_any_other_kind_counts_as_missing() {
        for value in json!([null, true, -1, 1.5, 7, "a", [0, {"text": "b"}], {"a": [1]}]).as_array().unwrap()
        {
            let json = json!({"text": value, "count": value, "list": value}).to_string();
            let fields: Fields = serde_json::from_str(&json).unwrap();
            assert_eq!(fields.text.non_empty(), value.as_str());
            assert_eq!(fields.count.0, value.as_u64());
            let texts: Vec<&str> = fields.list.iter().map(|item| &*item.text).collect();
            assert_eq!(texts, if value.is_array() { vec!["", "b"] } else { vec![] });
        }
    }
}
