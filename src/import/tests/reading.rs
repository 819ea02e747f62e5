use super::*;

#[test]
fn a_byte_order_mark_and_line_endings_change_nothing() {
    for name in [
        "mule-application",
        "mule-size-fragment",
        "mule-validator-hash",
        "synapse-definitions",
    ] {
        let clean = fixture(name);
        for ending in ["\r\n", "\r"] {
            let saved = format!("\u{feff}{}", clean.replace('\n', ending));
            assert_eq!(
                translate(&saved).unwrap(),
                translate(&clean).unwrap(),
                "{name}"
            );
        }
    }
}

#[test]
fn everything_unread_is_named_with_its_line() {
    import(
        "<mule>
           <http:listener-config name='web'/>
           <os:object-store name='unused'/>
           <os:object-store name='used' entryTtl='1' config-ref='c'/>
           <flow initialState='stopped'>
             <size-based-aggregator maxSize='1' objectStore='used'>
               <content>#[payload.a]</content>
               <content>#[payload.b]</content>
             </size-based-aggregator>
             <error-handler><on-error-continue/></error-handler>
           </flow>
         </mule>",
    )
    .has_notes(&[
        (2, "web"),
        (3, "unused"),
        (4, "config-ref"),
        (4, "entryTtl"),
        (5, "initialState"),
        (8, "<content>"),
        (10, "<error-handler>"),
    ]);
}

#[test]
fn a_file_without_a_flow_in_it_is_an_error() {
    for xml in ["", "plain text", "<mule><flow><logger/></flow></mule>"] {
        assert_eq!(translate(xml), Err(ImportError::NoSteps));
    }
    assert_eq!(
        translate("<!DOCTYPE a><aggregate/>"),
        Err(ImportError::Xml(crate::xml::XmlError::Dtd.to_string()))
    );
    let malformed = translate("<flow>\n<aggregate>\n</flow>");
    assert!(matches!(
        malformed,
        Err(ImportError::Xml(cause)) if cause.starts_with("malformed XML at line 3,")
    ));
}

#[test]
fn endless_references_and_scopes_are_refused() {
    let link = |n| {
        format!(
            "<sequence name='s{n}'><iterate expression='/a'><target sequence='s{}'/></iterate></sequence>",
            n + 1
        )
    };
    let nested = "<try>".repeat(250) + "<idempotent-message-validator/>" + &"</try>".repeat(250);
    let twice = |n: u32| {
        let next = format!("<flow-ref name='s{}'/>", n + 1).repeat(2);
        format!("<sub-flow name='s{n}'><set-payload value='a'/>{next}</sub-flow>")
    };
    let doubling = String::from_iter((0..30).map(twice))
        + "<sub-flow name='s30'/><flow-ref name='s0'/><idempotent-message-validator/>";
    for xml in [(0..500).map(link).collect(), nested, doubling] {
        assert_eq!(translate(&xml), Err(ImportError::TooComplex(1)));
    }
}

#[test]
fn the_manual_s_example_is_what_is_printed() {
    let manual = include_str!("../../../docs/import.md").replace('\r', "");
    let block = |fence| {
        manual
            .split_once(fence)
            .unwrap()
            .1
            .split_once("```")
            .unwrap()
            .0
    };
    assert_eq!(
        translate(block("```xml\n")).unwrap().flow,
        block("```toml\n")
    );
}
