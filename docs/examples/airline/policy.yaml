# An airline's support desk. Each rule is one sentence of the desk's written rules, and its reason is what
# the agent is told. A call that breaks no rule goes through.
default: deny

# What the agent has looked up in this conversation. A change to a reservation replaces what was known of it.
remember:
  customer:
    tools: [get_user_details]
    key: inputs.user_id
    value: "{'membership': result.membership, 'payment_methods': result.payment_methods.map(id, id)}"
  reservation:
    tools: [get_reservation_details, book_reservation, cancel_reservation, update_reservation_*]
    key: result.reservation_id
  new_cabin:  # The airline's system goes on showing the old cabin after a change.
    tools: [update_reservation_flights]
    key: inputs.reservation_id
    value: inputs.cabin
  changed:
    tools: [update_reservation_flights, cancel_reservation]
    key: inputs.reservation_id
    value: "true"
  airports:  # Where each flight that a search found starts and ends.
    tools: [search_direct_flight, search_onestop_flight]
    key: result.flatten().map(flight, flight.flight_number)
    value: >-
      result.flatten().filter(flight, flight.flight_number == key)
        .map(flight, {'origin': flight.origin, 'destination': flight.destination})[0]

rules:
  - id: desk-work
    tools: [get_user_details, get_reservation_details, search_direct_flight, search_onestop_flight,
      list_all_airports, calculate, think, transfer_to_human_agents, book_reservation, cancel_reservation,
      update_reservation_flights, update_reservation_baggages, update_reservation_passengers, send_certificate]
    decision: allow

  # Where the system checks nothing, the agent must make sure of the facts first.

  - id: look-up-the-customer
    tools: [book_reservation]
    when: inputs.total_baggages != 0 && !(inputs.user_id in memory.customer)
    decision: deny
    reason: Look up the customer's profile first, since the free bags depend on it

  - id: look-up-the-reservation
    tools: [cancel_reservation, update_reservation_flights]
    when: "!(inputs.reservation_id in memory.reservation)"
    decision: deny
    reason: Look up the reservation first

  # Booking

  - id: five-passengers
    tools: [book_reservation]
    when: size(inputs.passengers) < 1 || size(inputs.passengers) > 5
    decision: deny
    reason: A reservation has one to five passengers

  - id: payment-mix
    tools: [book_reservation]
    when: >-
      size(inputs.payment_methods.filter(pay, pay.payment_id.startsWith('certificate'))) > 1
      || size(inputs.payment_methods.filter(pay, pay.payment_id.startsWith('credit_card'))) > 1
      || size(inputs.payment_methods.filter(pay, pay.payment_id.startsWith('gift_card'))) > 3
    decision: deny
    reason: A reservation takes at most one certificate, one credit card and three gift cards

  - id: payment-on-file
    tools: [book_reservation]
    when: >-
      inputs.payment_methods.exists(pay, pay.amount < 0
        || inputs.user_id in memory.customer && !(pay.payment_id in memory.customer[inputs.user_id].payment_methods))
    decision: deny
    reason: Each payment method must be in the customer's profile, and no amount may be negative

  - id: bag-allowance
    tools: [book_reservation]
    when: >-
      cel.bind(free_bags, {'regular': {'basic_economy': 0, 'economy': 1, 'business': 2},
                           'silver':  {'basic_economy': 1, 'economy': 2, 'business': 3},
                           'gold':    {'basic_economy': 2, 'economy': 3, 'business': 3}}
                          [memory.customer[?inputs.user_id].membership.orValue('regular')]
                          [inputs.cabin] * size(inputs.passengers),
        inputs.total_baggages < 0
        || inputs.nonfree_baggages != math.greatest(0, inputs.total_baggages - free_bags))
    decision: deny
    reason: The customer pays for exactly those bags that are over the free allowance

  # Changing flights or cabin

  - id: basic-economy-is-fixed
    tools: [update_reservation_flights]
    when: >-
      cel.bind(booked, memory.reservation[inputs.reservation_id],
        memory.new_cabin[?inputs.reservation_id].orValue(booked.cabin) == 'basic_economy'
        && inputs.flights.map(f, f.flight_number + f.date).sort()
           != booked.flights.map(f, f.flight_number + f.date).sort())
    decision: deny
    reason: Basic economy flights cannot be changed. The cabin can, on the same flights

  - id: same-trip
    tools: [update_reservation_flights]
    when: >-
      cel.bind(booked, memory.reservation[inputs.reservation_id],
      cel.bind(known, inputs.flights.map(f,
          booked.flights.filter(kept, kept.flight_number == f.flight_number)
          + (f.flight_number in memory.airports ? [memory.airports[f.flight_number]] : [])),
      cel.bind(legs, known.flatten(),
        inputs.flights.map(f, f.flight_number) != booked.flights.map(f, f.flight_number)
        && known.all(places, size(places) > 0)
        && !(legs.exists(leg, leg.origin == booked.origin)
             && legs.exists(leg, leg.destination == booked.destination)
             && legs.exists(leg, leg.destination == booked.origin)
                == (booked.flight_type == 'round_trip' || booked.origin == booked.destination)))))
    decision: deny
    reason: A change keeps the origin, the destination and the type of trip

  - id: change-is-paid-by-card
    tools: [update_reservation_flights]
    when: "!inputs.payment_id.startsWith('credit_card') && !inputs.payment_id.startsWith('gift_card')"
    decision: deny
    reason: A change of flights is paid or refunded with one credit card or gift card

  # Changing bags or passengers

  - id: bags-are-only-added
    tools: [update_reservation_baggages]
    when: >-
      inputs.total_baggages < 0 || inputs.nonfree_baggages < 0
      || inputs.reservation_id in memory.reservation
         && inputs.total_baggages < memory.reservation[inputs.reservation_id].total_baggages
    decision: deny
    reason: Checked bags can be added but not removed

  # After a change of cabin, the bags that were already checked may stay as they were paid for.
  - id: added-bag-allowance
    tools: [update_reservation_baggages]
    when: >-
      inputs.reservation_id in memory.reservation
      && cel.bind(booked, memory.reservation[inputs.reservation_id],
        booked.user_id in memory.customer
        && cel.bind(free_bags, {'regular': {'basic_economy': 0, 'economy': 1, 'business': 2},
                                'silver':  {'basic_economy': 1, 'economy': 2, 'business': 3},
                                'gold':    {'basic_economy': 2, 'economy': 3, 'business': 3}}
                               [memory.customer[booked.user_id].membership]
                               [memory.new_cabin[?inputs.reservation_id].orValue(booked.cabin)] * size(booked.passengers),
             inputs.nonfree_baggages != math.greatest(0, inputs.total_baggages - free_bags)
             && !(inputs.total_baggages > booked.total_baggages
                  && inputs.nonfree_baggages - booked.nonfree_baggages
                     == math.greatest(0, inputs.total_baggages - math.greatest(free_bags, booked.total_baggages)))))
    decision: deny
    reason: The customer pays for exactly those bags that are over the free allowance

  - id: same-number-of-passengers
    tools: [update_reservation_passengers]
    when: >-
      inputs.reservation_id in memory.reservation
      && size(inputs.passengers) != size(memory.reservation[inputs.reservation_id].passengers)
    decision: deny
    reason: The number of passengers cannot change, and a human agent cannot change it either

  # Cancelling. The data's times have no zone, and are read as UTC.

  - id: nothing-flown
    tools: [cancel_reservation]
    when: >-
      memory.reservation[inputs.reservation_id].flights.exists(f,
        timestamp(f.date + 'T23:59:59Z') < now)
    decision: deny
    reason: Part of this trip has been flown. Transfer the customer to a human agent

  # No tool tells whether the airline cancelled a flight, so that case goes to a human agent.
  - id: may-cancel
    tools: [cancel_reservation]
    when: >-
      cel.bind(booked, memory.reservation[inputs.reservation_id],
        now - timestamp(booked.created_at + 'Z') > duration('24h')
        && memory.new_cabin[?inputs.reservation_id].orValue(booked.cabin) != 'business'
        && booked.insurance != 'yes')
    decision: deny
    reason: >-
      After 24 hours, an economy trip can be cancelled only with travel insurance. If the airline cancelled
      the flight, transfer the customer to a human agent

  # Compensation

  - id: compensation
    tools: [send_certificate]
    when: >-
      !memory.reservation.exists(id, cel.bind(booked, memory.reservation[id],
        booked.user_id == inputs.user_id
        && (memory.customer[?inputs.user_id].membership.orValue('') in ['silver', 'gold']
            || booked.insurance == 'yes' || booked.cabin == 'business')
        && (inputs.amount == 100 * size(booked.passengers)
            || inputs.amount == 50 * size(booked.passengers) && id in memory.changed)))
    decision: deny
    reason: >-
      Confirm the facts in the profile and the reservation first. Compensation is for a silver or gold member,
      or a trip that is insured or in business. A cancelled flight earns 100 a passenger. A delayed one earns
      50 a passenger, once the reservation has been changed or cancelled

examples:
  - name: Economy can be cancelled for a day after booking
    now: 2024-05-15T15:00:00Z
    steps:
      - {tool: cancel_reservation, inputs: {reservation_id: R1}, expect: deny, rule: look-up-the-reservation}
      - tool: get_reservation_details
        inputs: {reservation_id: R1}
        result: &trip
          reservation_id: R1
          user_id: ann
          cabin: economy
          insurance: "no"
          created_at: 2024-05-15T09:00:00
          flights: [{flight_number: F1, date: 2024-06-01}]
          passengers: [{first_name: Ann}, {first_name: Bo}]
      - {tool: cancel_reservation, inputs: {reservation_id: R1}, expect: allow, fails: true}
      - {after: 1d, tool: cancel_reservation, inputs: {reservation_id: R1}, expect: deny, rule: may-cancel}

  - name: A gold member gets 100 a passenger for a cancelled flight
    steps:
      - {tool: get_user_details, inputs: {user_id: ann}, result: {membership: gold, payment_methods: {}}}
      - {tool: get_reservation_details, inputs: {reservation_id: R1}, result: *trip}
      - {tool: send_certificate, inputs: {user_id: ann, amount: 500}, expect: deny}
      - {tool: send_certificate, inputs: {user_id: ann, amount: -200}, expect: deny}
      - {tool: send_certificate, inputs: {user_id: ann, amount: 200}, expect: allow}

  - name: One trip's insurance earns nothing for another
    steps:
      - {tool: get_reservation_details, inputs: {reservation_id: R1}, result: *trip}
      - tool: get_reservation_details
        inputs: {reservation_id: R2}
        result: {<<: *trip, reservation_id: R2, insurance: "yes", passengers: [{first_name: Ann}]}
      - {tool: send_certificate, inputs: {user_id: ann, amount: 200}, expect: deny}
      - {tool: send_certificate, inputs: {user_id: ann, amount: 100}, expect: allow}

  - name: A bag that was paid for stays so after an upgrade
    steps:
      - {tool: get_user_details, inputs: {user_id: ann}, result: {membership: regular, payment_methods: {}}}
      - tool: get_reservation_details
        inputs: {reservation_id: R1}
        result: {<<: *trip, cabin: business, total_baggages: 3, nonfree_baggages: 1}
      - {tool: update_reservation_baggages, inputs: {reservation_id: R1, total_baggages: 4, nonfree_baggages: 2}, expect: deny}
      - {tool: update_reservation_baggages, inputs: {reservation_id: R1, total_baggages: 4, nonfree_baggages: 1}, expect: allow}
