use super::*;

#[test]
fn a_size_based_aggregator_is_a_batch() {
    import(&fixture("mule-size-fragment"))
        .has_steps(&[
            "name='cartons', type='batch', size=3, timeout='2m', route={incremental='output'}",
        ])
        .has_notes(&[(5, "warehouseStore"), (10, "..."), (13, "...")]);
}

#[test]
fn a_time_based_aggregator_is_a_batch_with_a_period() {
    import(&fixture("mule-time-fragment")).has_steps(&[
        "name='readings', type='batch', period='1h', size=4, content=\"body | pluck('celsius')\", route={incremental='output'}",
    ]);
}

#[test]
fn a_group_based_aggregator_is_a_group() {
    import(&fixture("mule-group-fragment")).has_steps(&[
        "name='shipments', type='group', group_by='correlation_id', size='sequence.size', eviction='90s', timeout='10m'",
    ]);
}

#[test]
fn an_application_keeps_its_routes_stores_and_properties() {
    import(&fixture("mule-application"))
        .has_steps(&[
            "name='once', type='dedupe', id='body.id', ttl='1d', max_entries=1000, store='seenLines'",
            "name='orders', type='group', group_by='body.order', size='body.lines', eviction='forever',
             timeout='30s', content=\"body | pluck('id')\", route={done='vans', partial='vans', through='minutes'}",
            "name='vans', type='batch', size=2, route={done='output'}",
            "name='minutes', type='batch', period='1m', durable=false",
        ])
        .has_notes(&[]);
}

#[test]
fn groups_that_a_listener_declines_are_kept_apart() {
    let printed = import(&fixture("mule-listener-complete-only"));
    printed
        .has_steps(&["name='pairs', type='batch', size=2, timeout='500ms', route={partial='timed-out', through='output'}"])
        .has_notes(&[(4, "<logger>"), (8, "<logger>")]);
    assert_eq!(
        printed.flow["output"]["timed-out"]["file"].as_str(),
        Some("timed-out.jsonl")
    );
}

#[test]
fn a_listener_alone_filters_another_flow_s_output() {
    import(&fixture("mule-listener-fragment"))
        .has_steps(&["name='aggregator-listener', type='filter', when='aggregation.complete'"])
        .has_notes(&[(1, "shipments")]);
    let pair = fixture("mule-listener-fragment").replace("false", "true")
        + &fixture("mule-group-fragment");
    import(&pair).has_notes(&[(11, "...")]);
}

#[test]
fn what_follows_an_aggregator_gets_the_messages_and_its_routes_the_releases() {
    import(
        "<flow><size-based-aggregator name='a' maxSize='2'>
           <aggregation-complete><size-based-aggregator name='b' maxSize='2'/></aggregation-complete>
         </size-based-aggregator><size-based-aggregator name='c' maxSize='2'/></flow>
         <flow><aggregator-listener aggregatorName='a'/><logger/></flow>",
    )
    .has_steps(&[
        "name='a', type='batch', size=2, route={done=['b', 'output'], through='c'}",
        "name='b', type='batch', size=2, route={done='output'}",
        "name='c', type='batch', size=2",
    ]);
}

#[test]
fn for_each_is_a_split() {
    import(&fixture("mule-foreach")).has_steps(&[
        "name='foreach', type='split', list=\"body | pluck('items')\"",
        "name='basket', type='group', group_by='correlation_id', size='sequence.size', eviction='0s', content=\"body | pluck('sku')\"",
    ]);
}

#[test]
fn a_validator_takes_its_store_s_limits() {
    import(&fixture("mule-validator-query"))
        .has_steps(&[
            "name='Once per ticket', type='dedupe', id='headers.id', ttl='5m', durable=false",
        ])
        .has_notes(&[(2, "<http:listener>"), (3, "..."), (5, "...")]);
    import(&fixture("mule-validator-hash"))
        .has_steps(&["name='idempotent-message-validator', type='dedupe', id='md5(body)', ttl='2m', max_entries=3"])
        .has_notes(&[]);
    import(
        "<idempotent-message-validator name='a' storePrefix='p' valueExpression='#[x]'/>
         <idempotent-message-validator name='b'><private-object-store maxEntries='-1'/></idempotent-message-validator>",
    )
    .has_steps(&[
        "name='a', type='dedupe', id='correlation_id', ttl='5m', durable=false, store='p'",
        "name='b', type='dedupe', id='correlation_id', ttl='forever'",
    ]);
}

#[test]
fn dataweave_is_translated_exactly_or_not_at_all() {
    for (script, expected) in [
        ("#[ payload.a.b[0] ]", "body.a.b[0]"),
        ("#[payload.'order-no']", "body['order-no']"),
        ("#[message.payload['id'] as String]", "body.id"),
        ("#[attributes.headers.'x-id']", "header('x-id')"),
        ("#[itemSequenceInfo.position]", "sequence.index"),
        ("#[output application/java --- payload.id]", "body.id"),
        (
            "#[dw::Crypto::hashWith(payload.id as Binary, 'SHA-256')]",
            "sha256(body.id)",
        ),
        (
            "#[import * from dw::Crypto --- hashWith(payload)]",
            "sha1(body)",
        ),
        ("#[Crypto::MD5(payload)]", "md5(body)"),
        ("#['all']", "'all'"),
        ("payload.id", "'payload.id'"),
        ("#[Crypto::hashWith(payload, 'SHA-512')]", "sha256(body)"),
        ("#[Crypto::hashWith(payload, 'SHA-0')]", UNTRANSLATED),
        (
            "#[Crypto::hashWith(vars.x, 'MD5')]",
            "md5(headers['vars.x'])",
        ),
        ("#[payload.a ++ '-' ++ payload.b]", "body.a ~ '-' ~ body.b"),
        ("#['$(payload.a)/$(payload.b)']", "body.a ~ '/' ~ body.b"),
        ("#[upper(payload.a)]", "body.a | upper"),
        (
            "#[if (payload.a > 1) 'x' else null]",
            "'x' if (body.a > 1) else none",
        ),
        ("#[1 + 2 * payload.a - 3]", "(1 + (2 * body.a)) - 3"),
        ("#[payload.a ++ payload.b default 'c']", UNTRANSLATED),
        ("#[uuid()]", UNTRANSLATED),
        ("%dw 2.0 --- payload", "body"),
        ("#[var payload = 1 --- payload]", UNTRANSLATED),
        ("#[payload.id default 1]", "body.id | default(1)"),
        ("#[payload..id]", UNTRANSLATED),
        ("#[payload.a.@id]", UNTRANSLATED),
        ("#[payload.'$(vars.k)']", UNTRANSLATED),
        ("#[payloads]", UNTRANSLATED),
        ("#[attributes.queryParams]", UNTRANSLATED),
        ("#[correlationId[0]]", UNTRANSLATED),
        ("#[payload.a]-#[payload.b]", UNTRANSLATED),
        ("id-#[payload.a]", UNTRANSLATED),
        ("#[]", UNTRANSLATED),
        ("", UNTRANSLATED),
    ] {
        let printed = import(&format!(
            "<idempotent-message-validator idExpression=\"{script}\"/>"
        ));
        assert_eq!(printed.option(0, "id"), expected, "{script}");
    }
}

#[test]
fn times_take_their_unit() {
    for (amount, unit, expected, notes) in [
        ("2000000", "NANOSECONDS", "2ms", 0),
        ("1001", "MICROSECONDS", "2ms", 1),
        ("#[7]", "DAYS", "7d", 0),
        ("1", "WEEKS", UNTRANSLATED, 1),
        ("0", "SECONDS", UNTRANSLATED, 1),
        ("-1", "SECONDS", UNTRANSLATED, 1),
        ("9223372036854775807", "DAYS", UNTRANSLATED, 1),
    ] {
        let printed = import(&format!(
            "<time-based-aggregator period='{amount}' periodUnit='{unit}'/>"
        ));
        assert_eq!(
            (printed.option(0, "period"), printed.import.notes.len()),
            (expected, notes)
        );
    }
    assert_eq!(
        import("<group-based-aggregator evictionTimeUnit='MINUTES'/>").option(0, "eviction"),
        "180m"
    );
}

#[test]
fn what_cannot_be_translated_never_becomes_a_default() {
    import(&fixture("mule-untranslatable"))
        .has_steps(&[
            "name='invoices', type='group', group_by='<untranslated>', size='<untranslated>', timeout='<untranslated>'",
        ])
        .has_notes(&[(3, "splitBy"), (4, "property"), (5, "timeout"), (6, "colour")]);
    import("<size-based-aggregator/>").has_notes(&[(1, "has no maxSize")]);
}

#[test]
fn a_condition_around_a_step_is_left_to_fill_in() {
    import(
        "<choice><when expression='#[payload.tags contains 1]'><idempotent-message-validator name='a' objectStore='s'/></when>
         <otherwise><size-based-aggregator name='b' maxSize='2'/></otherwise></choice>",
    )
    .has_steps(&[
        "name='when', type='filter', when='<untranslated>', route={rejected='b'}",
        "name='a', type='dedupe', id='correlation_id', ttl='forever', store='s', route={done='output'}",
        "name='b', type='batch', size=2",
    ]);
    assert!(
        !import("<until-successful><size-based-aggregator maxSize='2'/></until-successful>")
            .import
            .is_runnable()
    );
}

#[test]
fn a_header_chooses_among_independent_flows() {
    import(
        "<flow><size-based-aggregator name='output' maxSize='2'/></flow>
         <flow><size-based-aggregator name='output' maxSize='3'/></flow>",
    )
    .has_steps(&[
        r#"name='enter-output-3', type='filter', when="headers.entry == 'output-3'", route={done='output-3', rejected='output-2'}"#,
        "name='output-2', type='batch', size=2, route={done='output'}",
        "name='output-3', type='batch', size=3",
    ])
    .has_notes(&[(2, "`entry`")]);
}

#[test]
fn loops_in_the_configuration_are_named_and_not_followed() {
    import("<flow name='f'><size-based-aggregator maxSize='2'/>\n<flow-ref name='f'/></flow>")
        .has_notes(&[(2, "second time")]);
    import("<flow><aggregator-listener aggregatorName='a'/><size-based-aggregator name='a' maxSize='2'/></flow>")
        .has_notes(&[(1, "is not connected"), (1, "no aggregator")]);
}
