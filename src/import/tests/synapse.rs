use super::*;
use crate::expression::Scope;
use crate::message::Message;

#[test]
fn a_split_sets_its_target_s_headers_and_continues_the_parent() {
    let printed = import(&fixture("synapse-split"));
    printed
        .has_steps(&[
            "name='iterate', type='split', xml='//s:line', detach=true, route={parent='output'}",
            r#"name='target', type='set', headers={to="'urn:stock'", soapAction="'urn:reserve'"}"#,
        ])
        .has_notes(&[(3, "stockService"), (5, "<log>")]);
    assert_eq!(printed.flow["namespaces"]["s"].as_str(), Some("urn:shop"));
}

#[test]
fn an_aggregate_is_a_group_that_completes_at_its_timeout() {
    import(&fixture("synapse-aggregate"))
        .has_steps(&[r#"name='aggregate', type='group', group_by="xpath('/reply/@ref')", quorum=3, timeout='5s',
            min_at_timeout=1, merge={xml='//offer'}, eviction='60s'"#])
        .has_notes(&[(7, "answer"), (8, "tooLate")]);
}

#[test]
fn bundles_repeat_when_nothing_is_invalidated() {
    import(&fixture("synapse-bundle"))
        .has_steps(&[r#"name='aggregate', type='group', group_by="'bundle' if xpath('boolean(//parcel[@class=\\'bulk\\']/@depot)') else none",
            quorum=2, merge={xml='//parcel'}, eviction='0s'"#])
        .has_notes(&[]);
}

#[test]
fn a_proxy_s_parts_reach_its_aggregate() {
    import(&fixture("synapse-definitions"))
        .has_steps(&[
            "name='iterate', type='split', xml='//s:line', detach=true, preserve=true",
            r#"name='target', type='set', headers={soapAction="'urn:price'"}"#,
            "name='aggregate', type='group', timeout='10s', min_at_timeout=1, merge={xml='//s:line'},
             eviction='30s', route={late='drop'}",
        ])
        .has_notes(&[]);
}

#[test]
fn the_parent_passes_the_aggregate_by_wherever_that_is_written() {
    let split = |target| {
        format!("<split continueParent='true'><iterate expression='//a'>{target}</iterate></split>")
    };
    let aggregate = "<aggregate><aggregator expression='//a'/></aggregate>";
    for xml in [
        split("<target/>") + aggregate,
        format!(
            "<sequence name='out'>{aggregate}</sequence><sequence name='in'>{}</sequence>",
            split("")
        ),
        format!(
            "<sequence name='out'>{aggregate}</sequence>{}",
            split("<target sequence='out'/>")
        ),
    ] {
        import(&xml).has_steps(&[
            "name='iterate', type='split', xml='//a', detach=true, preserve=true, route={parent='output'}",
            "name='aggregate', type='group', merge={xml='//a'}",
        ]);
    }
}

#[test]
fn each_target_gets_a_copy() {
    import("<iterate expression='//a'><target to='x'/><target to='y'/></iterate>").has_steps(&[
        "name='iterate', type='split', xml='//a', detach=true, route={done=['target', 'target-2']}",
        r#"name='target', type='set', headers={to="'x'"}, route={done='output'}"#,
        r#"name='target-2', type='set', headers={to="'y'"}"#,
    ]);
}

#[test]
fn the_smaller_count_is_the_quorum() {
    let printed =
        import(&fixture("synapse-bundle").replace(r#"min="-1" max="2""#, r#"min="2" max="5""#));
    printed.has_notes(&[(4, r#"max="5" is never reached"#)]);
    assert_eq!(printed.steps()[0]["quorum"].as_integer(), Some(2));
}

#[test]
fn a_prefix_with_two_meanings_is_renamed() {
    let printed = import(
        r#"<iterate xmlns:m="urn:a" expression="//m:x"/>
           <aggregate><aggregator xmlns:m="urn:b" expression="//child::m:*[@k='m:x']"/></aggregate>"#,
    );
    assert_eq!(
        printed.steps()[1]["merge"]["xml"].as_str(),
        Some("//child::m2:*[@k='m:x']")
    );
    assert_eq!(
        printed.flow["namespaces"],
        "{m='urn:a', m2='urn:b'}".parse().unwrap()
    );
}

#[test]
fn paths_and_algorithms_that_a_flow_lacks_block_it() {
    for (path, words) in [
        ("$header/a", "$header"),
        ("a/b", "relative"),
        ("//jsonObject/a", "JSON as XML"),
        ("//q:a", "`q`"),
        ("get-property('a')", "get-property"),
        ("1", "no nodes"),
    ] {
        let printed = import(&format!("<iterate expression=\"{path}\"/>"));
        assert_eq!(
            printed.has_notes(&[(1, words)]).option(0, "xml"),
            UNTRANSLATED
        );
    }
    import("<aggregate><corelateOn/><aggregator type='mine'/></aggregate>").has_steps(&[
        "name='aggregate', type='group', group_by='<untranslated>', merge={xml='<untranslated>'}, eviction='0s'",
    ]);
}

#[test]
fn users_text_stays_text() {
    let written = "' ~ id ~ '\\&quot;'''&quot;&quot;&quot;&#10;[[step]]&#13;{{ 1 }}&#127;é\\";
    let text = "' ~ id ~ '\\\"'''\"\"\"\n[[step]]\r{{ 1 }}\u{7f}é\\";
    let printed = import(&format!(
        r#"<iterate name="{written}" doc:description="{written}" odd="{written}" expression="/a">
             <target to="{written}"/><target name="{written}" to="x"/></iterate>"#
    ));
    assert_eq!(
        (printed.steps().len(), printed.option(0, "name")),
        (3, crate::import::text::one_line(text).as_str())
    );
    let to = printed.steps()[1]["headers"]["to"].as_str().unwrap();
    let message = Message::from_envelope("{}").unwrap();
    let to = Expression::parse(to, &Namespaces::default())
        .unwrap()
        .value(Scope::of(&message, crate::Time::EPOCH));
    assert_eq!(
        serde_json::from_str::<String>(to.unwrap().as_str()).unwrap(),
        text
    );
}

#[cfg(feature = "http")]
mod endpoints {
    use super::*;

    fn split(target: &str) -> String {
        format!("<iterate expression='//a'><target>{target}</target></iterate>")
    }

    #[test]
    fn parts_go_to_the_endpoint_and_its_replies_to_the_aggregate() {
        import(&fixture("synapse-quotes"))
            .has_steps(&[
                r#"name='keep-envelope', type='set', headers={envelope="soap(body, '')"}"#,
                "name='iterate', type='split', xml='//s:line', detach=true",
                "name='place-part', type='set', body='soap(headers.envelope, body)'",
                r#"name='target', type='set', headers={soapAction="'urn:price'"}"#,
                r#"name='prices', type='call', http='http://prices.example/quote', timeout='120000ms',
                   headers={SOAPAction="\"{{ header('soapAction') | trim('\"') }}\""}, attempts=1"#,
                "name='aggregate', type='group', timeout='120s', min_at_timeout=1, merge={xml='//s:quote'}",
            ])
            .has_notes(&[]);
    }

    #[test]
    fn every_way_to_send_is_a_call() {
        let address = "<http method='put' uri-template='https://a.example/'/>";
        let defined = format!("<endpoint name='endpoint'>{address}</endpoint>");
        let endpoint = format!("<endpoint>{address}</endpoint>");
        for xml in [
            split(&endpoint),
            split(&format!(
                "<sequence><send>{endpoint}</send><drop/></sequence>"
            )),
            split(&format!("<sequence><call>{endpoint}</call></sequence>")),
            split("<endpoint key='endpoint'/>") + &defined,
        ] {
            import(&xml).has_notes(&[]).has_steps(&[
                "name='iterate', type='split', xml='//a', detach=true",
                "name='endpoint', type='call', http='https://a.example/', method='PUT', attempts=1",
            ]);
        }
    }

    #[test]
    fn a_reply_goes_to_the_sequence_that_receives_it() {
        let send = "<send receive='r'><endpoint><address format='pox' uri='http://a.example/'/></endpoint></send>";
        let receiver =
            "<sequence name='r'><aggregate><onComplete expression='//b'/></aggregate></sequence>";
        import(&(split(send) + receiver))
            .has_notes(&[])
            .has_steps(&[
                "name='iterate', type='split', xml='//a', detach=true",
                "name='endpoint', type='call', http='http://a.example/', attempts=1",
                "name='aggregate', type='group', merge={xml='//b'}",
            ]);
    }

    #[test]
    fn what_a_call_cannot_do_is_noted() {
        for (address, words, is_runnable) in [
            ("<address uri='jms:/q'/>", "<endpoint>", true),
            ("<failover/>", "<endpoint>", true),
            (
                "<address uri='http://a.example/' format='soap12'/>",
                "soap12",
                false,
            ),
            ("<address uri='http://a b/'/>", "not a URL", false),
            (
                "<http uri-template='http://{uri.var.host}/a'/>",
                "variables",
                false,
            ),
            (
                "<http uri-template='http://a.example/' method='head'/>",
                "method",
                false,
            ),
        ] {
            let printed = import(&split(&format!("<endpoint>{address}</endpoint>")));
            printed.has_notes(&[(1, words)]);
            assert_eq!(printed.import.is_runnable(), is_runnable, "{address}");
        }
    }

    #[test]
    fn a_send_before_the_first_step_is_a_call_too() {
        let send = "<send><endpoint><http uri-template='http://a.example/'/></endpoint></send>";
        let bundle = fixture("synapse-bundle");
        let printed = import(&format!(
            "<sequence><out>{bundle}</out><in>{send}</in></sequence>"
        ));
        printed.has_notes(&[]);
        assert_eq!(
            [0, 1].map(|step| printed.option(step, "type")),
            ["call", "group"]
        );
    }
}
